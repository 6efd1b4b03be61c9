"""Trying the largest batches first, so that memory fails in the first minute or never."""

import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.data.loader import MicroBatch
from asrflow.acoustic.training.data.sampler import Sampler
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.step import summed_ctc_loss
from asrflow.base.console import progress
from asrflow.base.errors import UserError
from asrflow.base.rows import SAMPLE_RATE

# Fixed, so that a CPU run's result does not depend on the memory that happens to be free.
_CPU_DEVICE_SECONDS = 120.0
_SHRINK = 0.8
# AdamW's two moments, DDP's buckets, and gradients that accumulate during a later micro-batch.
_RESERVED_COPIES_OF_THE_WEIGHTS = 4
_GPU_MEMORY_KEPT_FREE = 0.08
_LEAST_STEPS_A_TRIAL = 5
# On a CPU, torch and oneDNN report a failed allocation as a plain RuntimeError.
_NO_MEMORY = re.compile(
    "allocate memory|out of memory|bad_alloc|could not (create|execute) a primitive$"
)


@dataclass(frozen=True)
class Capacity:
    device_seconds: float
    audio_seconds_per_second: float | None = None


def find_capacity(
    batches: Sequence[tuple[int, float]],
    attempt: Callable[[int, float], None],
    limit: float,
    may_shrink: bool,
) -> Capacity:
    """The most padded audio, up to `limit`, with which every (rows, duration) gets through."""
    asked, speeds = limit, []
    with progress("Trying the largest batches", len(batches), "buckets") as bar:
        for most_rows, duration in batches:
            while True:
                rows = max(1, min(most_rows, int(limit // duration)))
                started = time.monotonic()
                try:
                    attempt(rows, duration)
                    break
                except torch.OutOfMemoryError:
                    if rows == 1:
                        raise UserError(
                            f"one row of {duration:.1f} s does not fit the GPU's memory. Lower "
                            "corpus.max_duration, choose a smaller model, or free the GPU."
                        ) from None
                    limit = rows * duration * _SHRINK
            speeds.append(rows * duration / (time.monotonic() - started))
            bar.advance()
    if limit < asked and not may_shrink:
        raise UserError(
            f"batch.device_seconds={asked:g} does not fit the GPU's memory; {int(limit)} does. "
            "Set that, or auto. The global batch stays the same."
        )
    return Capacity(limit, statistics.median(speeds))


def probe(model: AcousticModel, job: TrainJob, sampler: Sampler, rank: Rank) -> Capacity:
    device, asked = rank.device, job.batch.device_seconds
    batches = [
        (-(-rows // rank.world_size), duration) for rows, duration in sampler.largest_batches()
    ]
    on_gpu = device.type == "cuda"
    whole_share = max(rows * duration for rows, duration in batches) + 1
    limit = asked if asked != "auto" else whole_share if on_gpu else _CPU_DEVICE_SECONDS
    if not on_gpu and job.max_steps < _LEAST_STEPS_A_TRIAL * len(batches):
        return Capacity(limit)

    def attempt(rows: int, duration: float) -> None:
        samples = round(duration * SAMPLE_RATE)
        tokens = max(1, int(duration * 10))
        batch = MicroBatch(
            torch.randn(rows, samples, device=device),
            torch.full((rows,), samples, device=device),
            torch.zeros(rows, tokens, dtype=torch.long, device=device),
            torch.full((rows,), tokens, device=device),
            torch.full((rows,), 2 * tokens - 1, device=device),
        )
        try:
            with rank.autocast():
                loss = summed_ctc_loss(model, batch, job.trainer.interctc_weight)
            loss.backward()
            loss.item()
        finally:
            model.nemo.zero_grad()

    buffers = {
        name: buffer.clone() for name, buffer in model.nemo.named_buffers() if "batch_norm" in name
    }
    reserve = torch.empty(_reserved_bytes(model, device), dtype=torch.uint8, device=device)
    capacity = find_capacity(batches, attempt, limit, may_shrink=asked == "auto")
    del reserve
    model.nemo.load_state_dict(buffers, strict=False)
    if on_gpu:
        torch.cuda.empty_cache()
    return capacity


def _reserved_bytes(model: AcousticModel, device: torch.device) -> int:
    if device.type != "cuda":
        return 0
    weights = sum(weight.nbytes for weight in model.nemo.parameters())
    total = torch.cuda.get_device_properties(device).total_memory
    return int(_RESERVED_COPIES_OF_THE_WEIGHTS * weights + _GPU_MEMORY_KEPT_FREE * total)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def explaining_lack_of_memory(job: TrainJob) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        asked = job.batch.device_seconds
        seconds = min(job.batch.seconds, _CPU_DEVICE_SECONDS if asked == "auto" else asked)
        raise UserError(
            f"training ran out of memory. Set batch.device_seconds={seconds / 4:.3g} or lower, "
            "which splits each batch further and keeps the run. If single rows do not fit, lower "
            "corpus.max_duration, choose a smaller model, or allow the process more memory."
        ) from error
