"""Trying the largest batches first, so that memory fails in the first minute or never."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from asrflow.acoustic.training.data.loader import MicroBatch
from asrflow.acoustic.training.data.sampler import Sampler
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.resources import cpu_device_seconds
from asrflow.acoustic.training.transforms.runner import LayerRunner
from asrflow.base.console import note, progress
from asrflow.base.errors import UserError
from asrflow.io.rows import SAMPLE_RATE

_SHRINK = 0.8
# AdamW's two moments, the ranks' exchange, and gradients that accumulate in a later micro-batch.
RESERVED_COPIES_OF_THE_WEIGHTS = 4
GPU_MEMORY_KEPT_FREE = 0.08
_LEAST_STEPS_A_TRIAL = 5
# On a CPU, torch and oneDNN report a failed allocation as a plain RuntimeError.
_NO_MEMORY = re.compile(
    "allocate memory|out of memory|bad_alloc|could not (create|execute) a primitive$"
)
# What CUDA's libraries raise when they cannot have their workspace.
_NO_GPU_MEMORY = re.compile("CUFFT_(INTERNAL_ERROR|ALLOC_FAILED)|CU(BLAS|DNN)_STATUS_.*ALLOC")


def find_capacity(
    batches: Sequence[tuple[int, float]],
    attempt: Callable[[int, float], None],
    limit: float,
    may_shrink: bool,
    save_memory: Callable[[], bool] = bool,
) -> float:
    """The most padded audio, up to `limit`, with which every (rows, duration) gets through.

    `save_memory` is called where a single row fails, and says whether it has changed anything.
    """
    asked = limit
    with progress("Trying the largest batches", len(batches), "buckets") as bar:
        for most_rows, duration in batches:
            while not _gets_through(attempt, rows := _rows(most_rows, duration, limit), duration):
                if rows > 1:
                    limit = rows * duration * _SHRINK
                elif save_memory():
                    limit = asked
                else:
                    raise row_does_not_fit(duration)
            bar.advance()
    if limit < asked and not may_shrink:
        raise UserError(
            f"batch.device_seconds={asked:g} does not fit the GPU's memory; {int(limit)} does. "
            "Set that, or auto. The global batch stays the same."
        )
    return limit


def _rows(most_rows: int, duration: float, limit: float) -> int:
    return max(1, min(most_rows, int(limit // duration)))


def _gets_through(attempt: Callable[[int, float], None], rows: int, duration: float) -> bool:
    try:
        attempt(rows, duration)
    except RuntimeError as error:
        if is_out_of_gpu_memory(error):
            return False
        raise
    return True


def row_does_not_fit(seconds: float) -> UserError:
    return UserError(
        f"one row of {seconds:.1f} s does not fit the GPU's memory. Lower corpus.max_duration, "
        "free the GPU, choose a smaller model, or tune only its upper layers with "
        "trainer.freeze_layers."
    )


def made_up_batch(rows: int, duration: float, device: torch.device) -> MicroBatch:
    samples, tokens = round(duration * SAMPLE_RATE), max(1, int(duration * 10))
    return MicroBatch(
        torch.randn(rows, samples, device=device),
        torch.full((rows,), samples, device=device),
        torch.zeros(rows, tokens, dtype=torch.long, device=device),
        torch.full((rows,), tokens, device=device),
    )


def probe(
    objective: torch.nn.Module,
    add_gradient: Callable[[MicroBatch], torch.Tensor],
    runner: LayerRunner,
    job: TrainJob,
    sampler: Sampler,
    rank: Rank,
) -> float:
    """The padded seconds that a micro-batch may have."""
    device, asked = rank.device, job.batch.device_seconds
    batches = [
        (-(-rows // rank.world_size), duration) for rows, duration in sampler.largest_batches()
    ]
    on_gpu = device.type == "cuda"
    whole_share = max(rows * duration for rows, duration in batches) + 1
    limit = asked if asked != "auto" else whole_share if on_gpu else cpu_device_seconds(job)
    if not on_gpu:
        if job.max_steps < _LEAST_STEPS_A_TRIAL * len(batches):
            return limit
        # A trial costs as much as a step, and the longest rows take the most memory.
        batches = [max(batches, key=lambda batch: batch[1])]

    def attempt(rows: int, duration: float) -> None:
        try:
            add_gradient(made_up_batch(rows, duration, device)).item()
        finally:
            objective.zero_grad()

    def save_memory() -> bool:
        if has_started := runner.start_recomputing():
            note("One row does not fit the GPU's memory, so activations are recomputed.")
        return has_started

    reserve = torch.empty(_reserved_bytes(objective, device), dtype=torch.uint8, device=device)
    limit = find_capacity(batches, attempt, limit, asked == "auto", save_memory)
    del reserve
    if on_gpu:
        torch.cuda.empty_cache()
    return limit


def _reserved_bytes(objective: torch.nn.Module, device: torch.device) -> int:
    if device.type != "cuda":
        return 0
    weights = sum(weight.nbytes for weight in objective.parameters() if weight.requires_grad)
    total = torch.cuda.get_device_properties(device).total_memory
    return int(RESERVED_COPIES_OF_THE_WEIGHTS * weights + GPU_MEMORY_KEPT_FREE * total)


def is_out_of_gpu_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_NO_GPU_MEMORY.search(str(error)))


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def explaining_lack_of_memory(job: TrainJob) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        seconds = min(job.batch.seconds, cpu_device_seconds(job))
        raise UserError(
            f"training ran out of memory. Set batch.device_seconds={seconds / 4:.3g} or lower, "
            "which splits each batch further and keeps the run. If single rows do not fit, lower "
            "corpus.max_duration, choose a smaller model, or allow the process more memory."
        ) from error
