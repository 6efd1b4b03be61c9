"""Asking Slurm about its partitions and its queue. Neither needs job accounting."""

import re
import shutil
import subprocess
from dataclasses import dataclass

from asrflow.base.errors import AsrflowError, UserError

_PATIENCE_SECONDS = 120
_GPUS = re.compile(r"(?:^|,)gpu:(?:([^:,(]+):)?(?:no_consume:)?(\d+)")


@dataclass(frozen=True)
class NodeKind:
    """Nodes of one partition that are alike."""

    cores: int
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
    listing = ask_slurm("sinfo", "--noheader", "--all", "--exact", "--format=%P|%c|%l|%G")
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
        NodeKind(
            int(cores.rstrip("+")),
            {kind: int(count) for kind, count in _GPUS.findall(gres)},
            _minutes(limit),
        )
        for name, cores, limit, gres in rows
        if name.rstrip("*") in wanted
    ]


def queue() -> dict[str, QueueEntry]:
    """By job number, every job that has not ended. A requeued job stays in it throughout."""
    listing = ask_slurm("squeue", "--noheader", "--all", "--format=%i|%T|%r")
    rows = (line.split("|", 2) for line in listing.splitlines())
    return {job_id: QueueEntry(state.lower(), reason) for job_id, state, reason in rows}


def queue_if_reachable() -> dict[str, QueueEntry] | None:
    try:
        return queue()
    except AsrflowError:
        return None


def _minutes(limit: str) -> int | None:
    """From `[[days-]hours:]minutes:seconds`; None for `infinite`."""
    if not limit[0].isdigit():
        return None
    days, hours, minutes, _ = [0, 0, 0, *map(int, re.split("[-:]", limit))][-4:]
    return (days * 24 + hours) * 60 + minutes
