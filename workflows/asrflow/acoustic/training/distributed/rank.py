"""One training process: its place among the others, its device, precision and cores."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist

from asrflow.acoustic.diagnostics import require_working_gpu, usable_gpus
from asrflow.acoustic.model.precision import has_bf16
from asrflow.acoustic.training.distributed.rendezvous import LaunchStore
from asrflow.acoustic.training.job import TrainJob
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.parallel import usable_cores

Found = TypeVar("Found")

_MOST_WORKERS = 8
# Small matrices gain nothing from more.
_MOST_THREADS = 16
# Below it, a CPU spends little of a step on matrix products.
_LEAST_WIDTH_FOR_BF16_ON_A_CPU = 128


def fastest_precision(device: torch.device, d_model: int) -> str:
    gains = device.type == "cuda" or d_model >= _LEAST_WIDTH_FOR_BF16_ON_A_CPU
    return "bf16-mixed" if gains and has_bf16(device) else "32-true"


@dataclass(frozen=True)
class Rank:
    index: int
    world_size: int
    local_world_size: int
    device: torch.device
    precision: str
    threads: int
    workers: int

    @classmethod
    def from_environment(cls, job: TrainJob) -> "Rank":
        world_size = int(os.environ.get("WORLD_SIZE", 1))
        # A lone process may have inherited the numbers of a job with many tasks.
        env = os.environ if world_size > 1 else {}
        index, local_world_size = int(env.get("RANK", 0)), int(env.get("LOCAL_WORLD_SIZE", 1))
        device = _device(job.trainer.accelerator, int(env.get("LOCAL_RANK", 0)))
        on_gpu = device.type == "cuda"
        # Under srun a task is already bound to its own cores, and the launcher says how many.
        cores = int(env.get("ASRFLOW_RANK_CORES", usable_cores()))
        precision: str = job.trainer.precision
        if precision == "auto":
            precision = fastest_precision(device, job.network["encoder"].get("d_model", 0))
        elif precision == "16-mixed" and not on_gpu:
            raise UserError("trainer.precision=16-mixed needs a GPU. On a CPU use bf16-mixed.")
        threads, workers = job.trainer.threads, job.batch.workers
        if threads == "auto":
            # torch's own count honours OMP_NUM_THREADS.
            threads = min(cores, torch.get_num_threads(), _MOST_THREADS)
        if workers == "auto":
            workers = min(max(1, cores - 1), _MOST_WORKERS) if on_gpu else int(cores >= 8)
        return cls(index, world_size, local_world_size, device, precision, threads, workers)

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def sum_over_ranks(self, values: list[float]) -> list[float]:
        if self.world_size == 1:
            return values
        totals = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(totals)
        return totals.tolist()

    def sum_in_place(self, tensors: Sequence[torch.Tensor]) -> None:
        """In one exchange. All are float32, and on this rank's device."""
        if self.world_size == 1:
            return
        joined = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(joined)
        parts = joined.split([tensor.numel() for tensor in tensors])
        torch._foreach_copy_(tensors, [*map(torch.Tensor.view_as, parts, tensors)])

    def broadcast_from_first(self, tensors: Sequence[torch.Tensor]) -> None:
        for tensor in tensors if self.world_size > 1 else ():
            dist.broadcast(tensor, 0)

    def from_first(self, find: Callable[[], Found]) -> Found:
        """Only the first rank looks at the disk, of which the others may have a stale view."""
        if self.world_size == 1:
            return find()
        buffer = io.BytesIO()
        if self.is_first:
            torch.save(found := find(), buffer)
        [size] = self.sum_over_ranks([buffer.tell()])
        content = torch.frombuffer(
            buffer.getbuffer() if self.is_first else bytearray(int(size)), dtype=torch.uint8
        ).to(self.device)
        self.broadcast_from_first([content])
        if self.is_first:
            return found
        return torch.load(io.BytesIO(content.cpu().numpy()), "cpu", weights_only=True)

    def joined(self, job: TrainJob) -> AbstractContextManager[None]:
        if self.world_size == 1:
            return nullcontext()
        return _process_group(self.device, 60 * job.trainer.hang_minutes)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Set torch up for training, and put it back afterwards: evaluation may follow."""
        threads, matmul = torch.get_num_threads(), torch.get_float32_matmul_precision()
        torch.set_num_threads(self.threads)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            require_working_gpu(self.device.index)
            torch.set_float32_matmul_precision("high")
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_float32_matmul_precision(matmul)


def try_a_sum(hang_seconds: float) -> None:
    """As one rank of many, sum a tensor as training does its gradients."""
    device = _device("auto", int(os.environ["LOCAL_RANK"]))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with _process_group(device, hang_seconds):
        ones = torch.ones(1 << 20, device=device)
        dist.all_reduce(ones)
        if not ones.eq(dist.get_world_size()).all():
            raise AsrflowError("the sum is wrong")
        dist.barrier()


@contextmanager
def _process_group(device: torch.device, hang_seconds: float) -> Iterator[None]:
    """An exchange fails once it has waited for `hang_seconds`, which is how a hang is found."""
    ranks = int(os.environ["WORLD_SIZE"])
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        timeout=timedelta(seconds=hang_seconds),
        world_size=ranks,
        rank=int(os.environ["RANK"]),
        store=LaunchStore.inherited().for_process_group(ranks),
    )
    # NCCL connects at the first exchange, with no time limit, so make that while all are here.
    dist.all_reduce(torch.zeros(1, device=device))
    yield
    # Not after a failure: it would wait for ranks that are stuck in an exchange.
    dist.destroy_process_group()


def _device(accelerator: str, local_index: int) -> torch.device:
    if not usable_gpus(accelerator) and accelerator in ("auto", "cpu"):
        return torch.device("cpu")
    if local_index >= torch.cuda.device_count():
        raise UserError(
            f"this process needs GPU {local_index}, and torch {torch.__version__} sees "
            f"{torch.cuda.device_count()}. Run `asrflow doctor`, lower trainer.devices, or set "
            "trainer.accelerator=cpu."
        )
    return torch.device("cuda", local_index)
