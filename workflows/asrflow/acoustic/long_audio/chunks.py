"""Running the model over a recording of any length, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

from asrflow.acoustic.long_audio.clips import BlockReader
from asrflow.acoustic.long_audio.pauses import STEP, Cutting, Levels, cut, measure_levels
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.acoustic.settings import Chunking
from asrflow.io.rows import SAMPLE_RATE, Audio

_PAUSE_FRAMES = 5
# In hundredths of a second.
_TRIAL_LENGTH = 12_000
_LONGEST_TRIED = (1600, 800, 400)
_LEADS_TRIED = (30, 10, 2)

OnProgress = Callable[[float], None]
"""Is given the seconds of audio done since its last call."""


@dataclass(frozen=True)
class Stretch:
    start: float
    limit: float
    """Where the next stretch starts or the recording ends. Both are in seconds."""
    log_probs: Iterator[torch.Tensor]
    """In consecutive parts."""


class ChunkedRecording:
    def __init__(
        self, model: CtcModel, chunking: Chunking, read: Callable[[], Iterable[Audio]]
    ) -> None:
        self._model, self._chunking, self._read = model, chunking, read
        self._levels, samples = measure_levels(read())
        self.seconds = samples / SAMPLE_RATE

    def stretches(self, on_progress: OnProgress) -> Iterator[Stretch]:
        """Use up each before asking for the next."""
        is_cut = self.seconds > self._chunking.chunk_seconds and self._chunking.cut_at_pauses
        cutting = self._best_cutting() if is_cut else None
        return self._stretches(reporting(self._read(), on_progress), self._levels, cutting)

    def _best_cutting(self) -> Cutting | None:
        """The way of cutting, if any, that gives the model most confidence on a sample.

        A model does best on audio that is as long as its training clips and starts as they do,
        and a `.nemo` file does not say how that was.
        """
        start = max(0, len(self._levels) - _TRIAL_LENGTH) // 2
        sample = self._levels[start : start + _TRIAL_LENGTH]
        audio = list(BlockReader(self._read()).read(start * STEP, (start + len(sample)) * STEP))

        @cache
        def confidence(cutting: Cutting | None) -> float:
            stretches = self._stretches(audio, sample, cutting)
            return sum(float(part.amax(-1).sum()) for each in stretches for part in each.log_probs)

        best = max((Cutting(_LONGEST_TRIED[-1], lead) for lead in _LEADS_TRIED), key=confidence)
        return max([None, *(replace(best, longest=n) for n in _LONGEST_TRIED)], key=confidence)

    def _stretches(
        self, blocks: Iterable[Audio], levels: Levels, cutting: Cutting | None
    ) -> Iterator[Stretch]:
        sizes = self._chunking.chunk_seconds, self._chunking.overlap_seconds
        if cutting is None:
            yield Stretch(0.0, self.seconds, stitched_log_probs(self._model, blocks, *sizes))
            return
        reader, spans = BlockReader(blocks), cut(levels, cutting)
        times = [*(start * STEP / SAMPLE_RATE for start, _ in spans), self.seconds]
        for index, (start, end) in enumerate(spans):
            parts = stitched_log_probs(self._model, reader.read(start * STEP, end * STEP), *sizes)
            yield Stretch(times[index], times[index + 1], parts)


def reporting(blocks: Iterable[Audio], on_progress: OnProgress) -> Iterator[Audio]:
    for block in blocks:
        on_progress(len(block) / SAMPLE_RATE)
        yield block


def stitched_log_probs(
    model: CtcModel, blocks: Iterable[Audio], chunk_seconds: float, overlap_seconds: float
) -> Iterator[torch.Tensor]:
    """Log-probabilities from overlapping chunks, in consecutive parts that are joined at blanks."""
    frame = model.samples_per_frame
    size = round(chunk_seconds * SAMPLE_RATE / frame)
    hop = size - round(overlap_seconds * SAMPLE_RATE / frame)
    chunks = _chunks(blocks, size * frame, hop * frame)
    earlier, given = model.log_probs([next(chunks)])[0], 0
    for chunk in chunks:
        later = model.log_probs([chunk])[0]
        joint = _best_joint(earlier[hop:size], later[: size - hop])
        yield earlier[given : hop + joint]
        earlier, given = later, joint
    yield earlier[given:]


def _chunks(blocks: Iterable[Audio], size: int, hop: int) -> Iterator[Audio]:
    held = np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > size:
            yield held[:size]
            held = held[hop:]
    yield held


def _best_joint(earlier: torch.Tensor, later: torch.Tensor) -> int:
    """The frame of the overlap where both chunks are surest of a pause, away from their edges."""
    frames = min(len(earlier), len(later))
    margin = frames // 4
    if frames - 2 * margin < _PAUSE_FRAMES:
        return frames // 2
    blank = (earlier[:frames, -1] + later[:frames, -1])[margin : frames - margin]
    return margin + int(blank.unfold(0, _PAUSE_FRAMES, 1).sum(1).argmax()) + _PAUSE_FRAMES // 2
