"""Loading one rank's share of each optimiser step."""

import multiprocessing
import signal
from collections.abc import Generator, Iterator, Sequence
from multiprocessing import forkserver, resource_tracker
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from asrflow.acoustic.model.info import frame_factor
from asrflow.acoustic.training.data.augment import Augmenter
from asrflow.acoustic.training.data.index import RowIndex, read_row
from asrflow.acoustic.training.data.sampler import SampledRows, Sampler, split_into_micro_batches
from asrflow.acoustic.training.data.targets import TargetReader
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.acoustic.training.job import TrainJob
from asrflow.base.errors import AsrflowError
from asrflow.base.memory import usable_memory
from asrflow.base.signals import STOP_SIGNALS
from asrflow.corpus.shards import ShardReader
from asrflow.io.rows import SAMPLE_RATE, Audio
from asrflow.tokenizer.ctc_length import SAMPLES_PER_FEATURE_FRAME, encoder_frames
from asrflow.tokenizer.loading import load_tokenizer

_SHARE_OF_MEMORY_FOR_KEPT_ROWS = 0.25
_MOST_BYTES_KEPT = 2 << 30
# A GPU plans its convolutions and transforms anew for each length that it meets.
_GPU_LENGTH_STEP = 64 * 160


class MicroBatch(NamedTuple):
    """The rows of one forward pass, padded."""

    audio: torch.Tensor
    audio_lengths: torch.Tensor
    tokens: torch.Tensor
    token_lengths: torch.Tensor
    targets: torch.Tensor | None = None
    """A teacher's states, as [rows, the student's frames, width]."""

    def split(self, most_samples: float) -> list["MicroBatch"]:
        """Into parts of at most this much padded audio, or of one row."""
        if self.audio.numel() <= most_samples:
            return [self]
        rows = max(1, int(most_samples // self.audio.shape[1]))
        parts = (each.split(rows) for each in self if each is not None)
        return [MicroBatch(*part) for part in zip(*parts, strict=True)]


class StepBatch(NamedTuple):
    micro_batches: list[MicroBatch]
    row_weight: float
    """Each row's part in the mean over the global batch."""
    global_seconds: float
    global_padded_seconds: float


def _padded(sequences: Sequence[Any], dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    tensors = [torch.as_tensor(sequence, dtype=dtype) for sequence in sequences]
    return pad_sequence(tensors, batch_first=True), torch.tensor([len(t) for t in tensors])


def _fits_in_memory(index: RowIndex, rank: Rank) -> bool:
    share = _SHARE_OF_MEMORY_FOR_KEPT_ROWS * min(psutil.virtual_memory().available, usable_memory())
    needed = index["duration"].sum() * SAMPLE_RATE * np.float32().nbytes
    return bool(needed <= min(_MOST_BYTES_KEPT, share / rank.local_world_size))


class StepDataset:
    """Indexed by step."""

    def __init__(
        self,
        job: TrainJob,
        index: RowIndex,
        sampler: Sampler,
        rank: Rank,
        device_seconds: float,
    ) -> None:
        self._job, self._index, self._sampler = job, index, sampler
        self._rank, self._device_seconds = rank, device_seconds
        self.text = job.text
        self._tokenizer = load_tokenizer(job.tokenizer_folder)
        self._augmenter = Augmenter(job.augment)
        self._shards = ShardReader(job.shard_folder) if job.shard_folder else None
        self._targets = TargetReader(job.targets_folder) if job.targets_folder else None
        # With no worker to decode ahead, a small corpus is decoded once.
        self._keeps_rows = not rank.workers and _fits_in_memory(index, rank)
        self._kept: dict[int, tuple[Audio, list[int]]] = {}

    def __getitem__(self, step: int) -> StepBatch | AsrflowError:
        rows = self._sampler.rows_at(step)
        mine = rows[self._rank.index :: self._rank.world_size]
        # Every rank must bring gradients to the exchange, so one with no row borrows one.
        parts = split_into_micro_batches(mine or rows[-1:], self._device_seconds)
        try:
            micro_batches = [self._load(part, step) for part in parts]
        except AsrflowError as error:
            # Raised in a worker, it would come back with a traceback in its message.
            return error
        seconds = float(rows.durations.sum())
        padding = sum(len(part) * part.durations[0] for part in parts) / sum(
            part.durations.sum() for part in parts
        )
        return StepBatch(
            micro_batches, 1 / len(rows) if mine else 0, seconds, float(seconds * padding)
        )

    def spread_rows(self, count: int) -> Iterator[tuple[Audio, str]]:
        """Rows from all over the training set, with their text and no augmentation."""
        for number in np.unique(np.linspace(0, len(self._index) - 1, count).astype(int)).tolist():
            yield (
                self._read(number)[0],
                read_row(self._job.train_manifest, self._index, number).text,
            )

    def _read(self, number: int) -> tuple[Audio, list[int]]:
        row = read_row(self._job.train_manifest, self._index, number)
        audio = self._shards.load_audio(number) if self._shards else row.load_audio()
        decoded = audio, self._tokenizer.encode(row.text)
        if self._keeps_rows:
            self._kept[number] = decoded
        return decoded

    def _load(self, rows: SampledRows, step: int) -> MicroBatch:
        waves, tokens, states, factor = [], [], [], frame_factor(self._job.network)
        for number, speed in zip(rows.numbers.tolist(), rows.speeds.tolist(), strict=True):
            audio, ids = self._kept.get(number) or self._read(number)
            rng = np.random.default_rng([self._job.sampling_seed, step, number])
            delay = self._augmenter.draw_delay(rng)
            waves.append(self._augmenter.apply(audio, speed, delay, rng))
            tokens.append(ids)
            if self._targets:
                # A causal encoder has up to two frames more.
                frames = encoder_frames(len(waves[-1]), factor) + 2
                hop = factor * SAMPLES_PER_FEATURE_FRAME
                states.append(self._targets.at(number, frames, hop, speed, delay))
        padded, samples = _padded(waves, torch.float32)
        if self._rank.device.type == "cuda":
            padded = torch.nn.functional.pad(padded, (0, -padded.shape[1] % _GPU_LENGTH_STEP))
        targets = _padded(states, torch.float32)[0] if states else None
        return MicroBatch(padded, samples, *_padded(tokens, torch.long), targets)


def _leave_signals_to_the_rank(_worker: int) -> None:
    """Slurm and the terminal signal every process, and the rank needs its workers to save."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def start_forkserver(preload: list[str]) -> None:
    """Workers leave when their parent dies, so it too must outlive the signals."""
    multiprocessing.set_forkserver_preload(preload)
    for helper in (resource_tracker, forkserver):
        # The mask is inherited, and a signal that comes meanwhile is not lost.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            helper.ensure_running()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _as_it_is(batch: StepBatch) -> StepBatch:
    return batch


def serve(dataset: StepDataset, steps: range, rank: Rank) -> Generator[StepBatch, None, None]:
    """Close this generator to stop its workers."""
    # NCCL's threads and memory do not bear a fork.
    start = "forkserver" if rank.device.type == "cuda" and rank.world_size > 1 else "fork"
    if start == "forkserver":
        start_forkserver([__name__])
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=steps,
        collate_fn=_as_it_is,
        num_workers=rank.workers,
        worker_init_fn=_leave_signals_to_the_rank,
        multiprocessing_context=start if rank.workers else None,
        pin_memory=rank.device.type == "cuda",
    )
    batches = iter(loader)
    try:
        for batch in batches:
            if isinstance(batch, AsrflowError):
                raise batch
            yield batch
    finally:
        if rank.workers:
            batches._shutdown_workers()
