"""What torch and NeMo find on this machine. Each function imports them itself, as they may fail."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from asrflow.acoustic.logs import library_logs_to
from asrflow.base.errors import UserError, first_line

OTHER_TORCH = (
    "`make install` replaces torch with a build that suits the driver, and TORCH_INDEX=URL names "
    "one. A container needs the GPUs passed in."
)
_HIDING_ALL = ("", "-1", "NoDevFiles")


@dataclass(frozen=True)
class Driver:
    version: str
    gpus: int


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_bytes: int
    has_bf16: bool
    error: str | None
    """Why a small computation on it failed."""


@dataclass(frozen=True)
class TorchFacts:
    version: str
    cuda: str | None
    """The CUDA version that torch was built for."""
    gpus: tuple[Gpu, ...]
    nccl: str | None
    has_gloo: bool


def count_gpus() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def usable_gpus(accelerator: str) -> int:
    """For `trainer.accelerator`. The CPU is no fallback beside GPUs that torch cannot use."""
    if accelerator == "cpu":
        return 0
    if (gpus := count_gpus()) or gpus_are_hidden():
        return gpus
    if driver := nvidia_driver():
        sign = f"this machine has {driver.gpus} GPUs under NVIDIA driver {driver.version}"
    elif granted := os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS"):
        sign = f"Slurm has granted GPUs {granted}"
    elif "version mismatch" in _ask_driver():
        sign = "NVIDIA's driver has been updated and needs a reboot"
    else:
        return 0
    raise _cannot_use(sign, "finds no GPU")


def require_working_gpu(index: int) -> None:
    if error := _computing_error(index):
        raise _cannot_use(f"GPU {index} is there", f"cannot compute on it ({error})")


def gpus_are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in _HIDING_ALL


def nvidia_driver() -> Driver | None:
    versions = re.findall(r"^\d+\.[\d.]+$", _ask_driver(), re.MULTILINE)
    return Driver(versions[0], len(versions)) if versions else None


def _ask_driver() -> str:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def _cannot_use(sign: str, failure: str) -> UserError:
    import torch

    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU"
    return UserError(
        f"{sign}, but torch {torch.__version__}, built for {build}, {failure}. {OTHER_TORCH} "
        "To train on the CPU, set trainer.accelerator=cpu."
    )


def torch_facts() -> TorchFacts:
    import torch

    distributed = torch.distributed.is_available()
    has_nccl = distributed and torch.distributed.is_nccl_available()
    return TorchFacts(
        torch.__version__,
        torch.version.cuda,
        tuple(map(_try_gpu, range(count_gpus()))),
        ".".join(map(str, torch.cuda.nccl.version())) if has_nccl else None,
        distributed and torch.distributed.is_gloo_available(),
    )


def _try_gpu(index: int) -> Gpu:
    import torch

    properties = torch.cuda.get_device_properties(index)
    error = _computing_error(index)
    return Gpu(properties.name, properties.total_memory, properties.major >= 8, error)


def _computing_error(index: int) -> str | None:
    import torch

    try:
        ones = torch.ones(1, 1, 8, 8, device=f"cuda:{index}")
        torch.nn.functional.conv2d(ones @ ones, ones).item()
    except RuntimeError as failure:
        return first_line(failure)
    return None


def nemo_import_error() -> str | None:
    try:
        with tempfile.TemporaryDirectory() as folder, library_logs_to(Path(folder) / "import.log"):
            import nemo.collections.asr  # noqa: F401
    except Exception as error:
        return repr(error)
    return None
