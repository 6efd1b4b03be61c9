"""Asking Slurm about its partitions and its queue. Neither needs job accounting."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from asrflow.base.errors import AsrflowError, UserError

_PATIENCE_SECONDS = 120
_SOCKETS = re.compile(r"\(.*?\)")


@dataclass(frozen=True)
class NodeKind:
    """Nodes of one partition that are alike."""

    cores: int
    """Those that a job of this partition can have."""
    gpus: dict[str, int]
    """By type; the empty string for GPUs that have none."""
    limit_minutes: int | None


@dataclass(frozen=True)
class QueueEntry:
    state: str
    reason: str


def has_slurm() -> bool:
    return bool(shutil.which("sbatch") and shutil.which("srun"))


def ask_slurm(*command: str, env: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
            env=env,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AsrflowError(f"{command[0]} could not be run: {error}") from error
    if done.returncode:
        raise AsrflowError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def node_kinds(partitions: str | None) -> list[NodeKind]:
    """The nodes of these comma-separated partitions, or of the default one."""
    listing = ask_slurm("sinfo", "--noheader", "--all", "--exact", "--format=%P|%c|%B|%l|%G|%N")
    rows = [line.split("|") for line in listing.splitlines()]
    names = {row[0].rstrip("*") for row in rows}
    wanted = partitions.split(",") if partitions else [r[0][:-1] for r in rows if r[0][-1] == "*"]
    if not wanted or not names.issuperset(wanted):
        problem = f"no partition {partitions}" if partitions else "no default partition"
        raise UserError(
            f"this cluster has {problem}. Set slurm.partition (or slurm.cpu_partition) to one of: "
            f"{', '.join(sorted(names))}."
        )
    return [
        NodeKind(_usable_cores(nodes, cores, most_cores), gpus_in(gres), _minutes(limit))
        for name, cores, most_cores, limit, gres, nodes in rows
        if name.rstrip("*") in wanted
    ]


def gpus_in(gres: str) -> dict[str, int]:
    """By type, the GPUs of a node's or a job's list of generic resources."""
    gpus = {}
    for resource in _SOCKETS.sub("", gres).split(","):
        name, *fields = resource.removeprefix("gres/").replace(":no_consume", "").split(":")
        if name == "gpu":
            count = int(fields.pop()) if fields and fields[-1].isdigit() else 1
            gpus["".join(fields)] = count
    return {kind: count for kind, count in gpus.items() if count}


def queue(user_id: int | None = None) -> dict[str, QueueEntry]:
    """By number, the jobs of one user that have not ended. A requeued job stays in it throughout.

    For one user the controller sends only those; for a list of users or jobs it sends them all.
    """
    user = f"--user={os.getuid() if user_id is None else user_id}"
    listing = ask_slurm("squeue", "--noheader", "--all", user, "--format=%F|%T|%r")
    # An array has one number, and runs while any of its tasks does.
    rows = (line.split("|", 2) for line in sorted(listing.splitlines(), key=_is_running))
    return {job_id: QueueEntry(state.lower(), reason) for job_id, state, reason in rows}


def _is_running(line: str) -> bool:
    return "|RUNNING|" in line


def _usable_cores(nodes: str, cores: str, most_cores: str) -> int:
    """sinfo's count includes reserved cores, and those beyond the partition's MaxCPUsPerNode."""
    counts = [cores.rstrip("+"), most_cores]
    with suppress(AsrflowError):
        described = ask_slurm("scontrol", "--all", "show", "node", nodes)
        counts += re.findall(r"\bCPUEfctv=(\d+)", described)  # since Slurm 22.05
    return min(int(count) for count in counts if count.isdigit())


def _minutes(limit: str) -> int | None:
    """From `[[days-]hours:]minutes:seconds`; None for `infinite`."""
    if not limit[0].isdigit():
        return None
    days, hours, minutes, _ = [0, 0, 0, *map(int, re.split("[-:]", limit))][-4:]
    return (days * 24 + hours) * 60 + minutes
