"""The checks of `asrflow doctor`. Each says what it found and, if that is bad, what to do."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import Requirement

from asrflow.acoustic import diagnostics
from asrflow.acoustic.diagnostics import OTHER_TORCH, Driver, TorchFacts
from asrflow.acoustic.training.distributed.environment import launched_process
from asrflow.acoustic.training.distributed.launch import sum_over_devices
from asrflow.base.errors import AsrflowError
from asrflow.base.parallel import usable_cores
from asrflow.base.signals import Interrupted
from asrflow.slurm.client import ask_slurm, has_slurm

GB = 1 << 30
_SHOWN_PACKAGES = ("nemo_toolkit", "nemo-toolkit", "torch", "lightning", "hydra-core")
_REINSTALL = "Run `make install`, or install asrflow from its clone again."


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed"]
    found: str
    remedy: str = ""


def doctor(root: Path) -> dict[str, Any]:
    checks = list(check_machine(root))
    return {"ok": all(c.status != "failed" for c in checks), "checks": list(map(asdict, checks))}


def check_machine(root: Path) -> Iterator[Check]:
    yield Check("python", "ok", f"{platform.python_version()}, {usable_cores()} cores")
    yield from check_packages(metadata.requires("asrflow") or [])
    try:
        facts = diagnostics.torch_facts()
    except Exception as error:
        yield Check("import torch", "failed", repr(error), _REINSTALL)
    else:
        problem = diagnostics.nemo_import_error()
        yield _either("import NeMo", problem, "works", _REINSTALL)
        yield from check_gpus(facts, diagnostics.nvidia_driver())
        yield check_nccl(facts)
        if launched_process() or (facts.nccl and len(facts.gpus) > 1):
            yield from check_ranks(root)
    yield from check_workspace(root)
    if Path("/dev/shm").is_dir():
        yield check_shared_memory(shutil.disk_usage("/dev/shm").free)
    yield _check_slurm()


def check_packages(declared: list[str]) -> Iterator[Check]:
    """The main packages, and any other that is missing or outside its declared range."""
    for needed in map(Requirement, declared):
        if needed.marker and not needed.marker.evaluate({"extra": ""}):
            continue
        try:
            version = metadata.version(needed.name)
        except metadata.PackageNotFoundError:
            yield Check(needed.name, "failed", "not installed", _REINSTALL)
            continue
        if not needed.specifier.contains(version, prereleases=True):
            yield Check(needed.name, "warning", f"{version}, not {needed.specifier}", _REINSTALL)
        elif needed.name in _SHOWN_PACKAGES:
            yield Check(needed.name, "ok", version)


def check_gpus(facts: TorchFacts, driver: Driver | None) -> Iterator[Check]:
    build = f"torch built for {f'CUDA {facts.cuda}' if facts.cuda else 'the CPU'}"
    yield Check("driver", "ok", f"{f'NVIDIA {driver.version}' if driver else 'none'}; {build}")
    for index, gpu in enumerate(facts.gpus):
        found = f"{gpu.name}, {gpu.memory_bytes / GB:.0f} GB, {'' if gpu.has_bf16 else 'no '}bf16"
        yield _either(f"GPU {index}", gpu.error and f"{gpu.name}: {gpu.error}", found, OTHER_TORCH)
    if facts.gpus:
        return
    if driver is None:
        remedy = "Training will use the CPU. On a cluster, try `srun --gpus=1 asrflow doctor`."
        yield Check("GPUs", "warning", "none", remedy)
    elif diagnostics.gpus_are_hidden():
        found = (
            f"{driver.gpus}, hidden by CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']}"
        )
        yield Check("GPUs", "warning", found, "Unset it to train on them.")
    else:
        yield Check("GPUs", "failed", f"the driver has {driver.gpus}, torch none", OTHER_TORCH)


def check_nccl(facts: TorchFacts) -> Check:
    if not facts.gpus:
        gloo = "gloo serves CPU ranks" if facts.has_gloo else "no gloo either: one process only"
        return Check("NCCL", "ok", f"{facts.nccl or 'absent'}; {gloo}")
    if facts.nccl is None:
        return Check("NCCL", "warning", "absent", "This torch can train on one GPU only.")
    return Check("NCCL", "ok", facts.nccl)


def check_ranks(root: Path) -> Iterator[Check]:
    """Start ranks as training does: under srun or torchrun, on every node of the launch."""
    try:
        ranks = sum_over_devices(root)
    except Interrupted:
        raise
    except AsrflowError as error:
        first, *traceback = str(error).splitlines()
        remedy = (
            "NCCL_DEBUG=INFO tells more. NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME choose the "
            "network between nodes; NCCL_P2P_DISABLE=1 often helps in a virtual machine."
        )
        yield Check("ranks", "failed", " ".join([first, *traceback[-1:]]), remedy)
    else:
        if ranks:
            nodes = place.nodes if (place := launched_process()) else 1
            where = f"{nodes} nodes" if nodes > 1 else "1 node"
            yield Check("ranks", "ok", f"a sum over {ranks} ranks on {where}")


def check_workspace(root: Path) -> Iterator[Check]:
    existing = next(folder for folder in (root, *root.parents) if folder.exists())
    problem = None
    try:
        with tempfile.TemporaryDirectory(dir=existing, prefix=".doctor-") as folder:
            (file := Path(folder, "file")).touch()
            Path(folder, "hard").hardlink_to(file)
            Path(folder, "soft").symlink_to(file)
    except OSError as error:
        problem = f"{existing}: {error.strerror}"
    remedy = "Choose a root= that you can write to, on a file system with hard and symbolic links."
    yield _either("workspace", problem, str(root), remedy)
    yield check_disk(shutil.disk_usage(existing).free)


def check_disk(free_bytes: int) -> Check:
    found = f"{free_bytes / GB:,.1f} GB free"
    if free_bytes >= 15 * GB:
        return Check("disk", "ok", found)
    remedy = "A large model's checkpoints need more. See `asrflow gc`, or choose another root=."
    return Check("disk", "warning" if free_bytes >= GB / 2 else "failed", found, remedy)


def check_shared_memory(free_bytes: int) -> Check:
    found = f"{free_bytes / GB:,.1f} GB free in /dev/shm"
    if free_bytes >= GB:
        return Check("shared memory", "ok", found)
    remedy = "Loader workers and NCCL use it. Give Docker --shm-size=8g, or set batch.workers=0."
    return Check("shared memory", "warning", found, remedy)


def _check_slurm() -> Check:
    if not has_slurm():
        return Check("Slurm", "ok", "not installed; only `asrflow submit` and its kin need it")
    try:
        partitions = ask_slurm("sinfo", "--noheader", "--format=%P").split()
    except AsrflowError as error:
        return Check("Slurm", "warning", str(error).splitlines()[-1], "Jobs cannot be submitted.")
    return Check("Slurm", "ok", f"partitions {', '.join(partitions)}")


def _either(name: str, problem: str | None, found: str, remedy: str) -> Check:
    return Check(name, "failed", problem, remedy) if problem else Check(name, "ok", found)
