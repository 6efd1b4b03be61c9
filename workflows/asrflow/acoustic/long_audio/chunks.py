"""Hearing a recording of any length in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from asrflow.acoustic.long_audio.pauses import STEP, Cutting, Levels, cut, measure_levels
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.settings import DecodingSettings
from asrflow.base.rows import SAMPLE_RATE, Audio

_PAUSE_FRAMES = 5
# In hundredths of a second.
_TRIAL_LENGTH = 12_000
_LONGEST_TRIED = (1600, 800, 400)
_LEADS_TRIED = (30, 10, 2)

Stretch = tuple[float, Iterator[torch.Tensor]]
"""Where it starts, in seconds, and its log-probabilities in consecutive parts."""


class Hearing:
    """`read` gives the recording's blocks anew each time; `on_heard` gets the seconds done."""

    def __init__(
        self,
        model: AcousticModel,
        settings: DecodingSettings,
        read: Callable[[], Iterator[Audio]],
        on_heard: Callable[[float], None],
    ) -> None:
        self._model, self._settings = model, settings
        self._read, self._on_heard = read, on_heard
        self._levels, samples = measure_levels(read())
        self.seconds = samples / SAMPLE_RATE

    def stretches(self) -> Iterator[Stretch]:
        """Use up each before asking for the next."""
        is_cut = self.seconds > self._settings.chunk_seconds and self._settings.cut_at_pauses
        cutting = self._best_cutting(self._levels) if is_cut else None
        return self._hear(self._reported_blocks(), self._levels, cutting)

    def _reported_blocks(self) -> Iterator[Audio]:
        for block in self._read():
            self._on_heard(len(block) / SAMPLE_RATE)
            yield block

    def _best_cutting(self, levels: Levels) -> Cutting | None:
        """The way of cutting, if any, that leaves the model least in doubt on a sample.

        A model does best on audio that is as long as its training clips and starts as they do,
        and a `.nemo` file does not say how that was.
        """
        start = max(0, len(levels) - _TRIAL_LENGTH) // 2
        sample = levels[start : start + _TRIAL_LENGTH]
        audio = list(_Tape(self._read()).play(start * STEP, (start + len(sample)) * STEP))

        @cache
        def doubt(cutting: Cutting | None) -> float:
            stretches = self._hear(iter(audio), sample, cutting)
            return -sum(float(part.amax(-1).sum()) for _, parts in stretches for part in parts)

        best = min((Cutting(_LONGEST_TRIED[-1], lead) for lead in _LEADS_TRIED), key=doubt)
        return min([None, *(replace(best, longest=n) for n in _LONGEST_TRIED)], key=doubt)

    def _hear(
        self, blocks: Iterator[Audio], levels: Levels, cutting: Cutting | None
    ) -> Iterator[Stretch]:
        chunking = self._settings.chunk_seconds, self._settings.overlap_seconds
        if cutting is None:
            yield 0.0, stitched_log_probs(self._model, blocks, *chunking)
            return
        tape = _Tape(blocks)
        for start, end in cut(levels, cutting):
            audio = tape.play(start * STEP, end * STEP)
            yield start * STEP / SAMPLE_RATE, stitched_log_probs(self._model, audio, *chunking)


class _Tape:
    """Plays stretches of a stream of blocks, forwards only."""

    def __init__(self, blocks: Iterator[Audio]) -> None:
        self._blocks, self._block, self._position = blocks, np.zeros(0, np.float32), 0

    def play(self, start: int, end: int) -> Iterator[Audio]:
        while True:
            if len(part := self._block[max(0, start - self._position) : end - self._position]):
                yield part
            following = self._position + len(self._block)
            if end <= following or (block := next(self._blocks, None)) is None:
                return
            self._block, self._position = block, following


def stitched_log_probs(
    model: AcousticModel, blocks: Iterable[Audio], chunk_seconds: float, overlap_seconds: float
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
