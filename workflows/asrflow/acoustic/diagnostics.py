"""What torch and NeMo find on this machine. Each function imports them itself, as they may fail."""

import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from asrflow.acoustic.chatter import chatter_to

_ALL_REDUCE_SECONDS = 90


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


def all_reduce_error(backend: str, ranks: int) -> str | None:
    """Sum a tensor over one process for each device, as training does with its gradients."""
    # The ranks are forked from a new process, since this one may have started CUDA.
    command = [sys.executable, "-P", "-m", __name__, backend, str(ranks), str(_ALL_REDUCE_SECONDS)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    return done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"


def _run_ranks(backend: str, ranks: int, seconds: int) -> None:
    from torch import multiprocessing

    with tempfile.TemporaryDirectory() as folder:
        arguments = (backend, ranks, Path(folder, "rendezvous"), seconds)
        try:
            multiprocessing.start_processes(_sum_as_rank, arguments, ranks, start_method="fork")
        except multiprocessing.ProcessExitedException as end:
            sys.exit(f"no answer in {seconds} s" if end.signal_name == "SIGALRM" else str(end))


def _sum_as_rank(rank: int, backend: str, ranks: int, rendezvous: Path, seconds: int) -> None:
    import torch

    signal.alarm(seconds)  # a faulty NCCL tends to hang, and this ends the process even so
    if backend == "nccl":
        torch.cuda.set_device(rank)
    store = torch.distributed.FileStore(str(rendezvous), ranks)
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=ranks)
    ones = torch.ones(1024, device="cuda" if backend == "nccl" else "cpu")
    torch.distributed.all_reduce(ones)
    if not ones.eq(ranks).all():
        raise RuntimeError("the sum is wrong")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    _run_ranks(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
