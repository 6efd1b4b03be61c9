"""What torch and NeMo find on this machine. Each function imports them itself, as they may fail."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from asrflow.acoustic.chatter import chatter_to

_NCCL_SECONDS = 90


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
    error = None
    try:
        ones = torch.ones(1, 1, 8, 8, device=f"cuda:{index}")
        torch.nn.functional.conv2d(ones @ ones, ones).item()
    except RuntimeError as failure:
        error = str(failure).splitlines()[0]
    return Gpu(properties.name, properties.total_memory, properties.major >= 8, error)


def nemo_import_error() -> str | None:
    try:
        with tempfile.TemporaryDirectory() as folder, chatter_to(Path(folder) / "import.log"):
            import nemo.collections.asr  # noqa: F401
    except Exception as error:
        return repr(error)
    return None


def nccl_error() -> str | None:
    """Sum a tensor over all GPUs, in a process of its own since a faulty NCCL tends to hang."""
    command = [sys.executable, "-P", "-m", __name__]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_NCCL_SECONDS)
    except subprocess.TimeoutExpired:
        return f"no answer in {_NCCL_SECONDS} s"
    if done.returncode == 0:
        return None
    return done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"


def _sum_over_gpus() -> None:
    import torch

    tensors = [torch.ones(1024, device=f"cuda:{index}") for index in range(count_gpus())]
    torch.cuda.nccl.all_reduce(tensors)
    if not all(tensor.eq(len(tensors)).all() for tensor in tensors):
        sys.exit("the sum is wrong")


if __name__ == "__main__":
    _sum_over_gpus()
