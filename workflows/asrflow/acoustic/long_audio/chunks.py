"""Running the model over a recording of any length, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

from asrflow.acoustic.decoding.batching import OnProgress
from asrflow.acoustic.long_audio.clips import BlockReader, LongAudio
from asrflow.acoustic.long_audio.pauses import STEP, Cutting, Levels, cut
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.acoustic.settings import Chunking
from asrflow.io.rows import SAMPLE_RATE, Audio

_PAUSE_FRAMES = 5
# In hundredths of a second.
_TRIAL_LENGTH = 12_000
_LONGEST_TRIED = (1600, 800, 400)
_LEADS_TRIED = (30, 10, 2)


@dataclass(frozen=True)
class SegmentFrames:
    start: float
    limit: float
    """Where the next segment starts or the recording ends. Both are in seconds."""
    log_probs: Iterator[torch.Tensor]
    """In consecutive parts."""


def chunked_segments(
    model: CtcModel, audio: LongAudio, chunking: Chunking, on_progress: OnProgress
) -> Iterator[SegmentFrames]:
    """Use up each before asking for the next."""
    sizes = chunking.chunk_seconds, chunking.overlap_seconds

    def segments(
        blocks: Iterable[Audio], levels: Levels, cutting: Cutting | None
    ) -> Iterator[SegmentFrames]:
        if cutting is None:
            yield SegmentFrames(0.0, audio.seconds, stitched_log_probs(model, blocks, *sizes))
            return
        reader, spans = BlockReader(blocks), cut(levels, cutting)
        times = [*(start * STEP / SAMPLE_RATE for start, _ in spans), audio.seconds]
        for index, (start, end) in enumerate(spans):
            parts = stitched_log_probs(model, reader.read(start * STEP, end * STEP), *sizes)
            yield SegmentFrames(times[index], times[index + 1], parts)

    is_cut = audio.seconds > chunking.chunk_seconds and chunking.cut_at_pauses
    cutting = _best_cutting(audio, segments) if is_cut else None
    return segments(audio.reporting(on_progress), audio.levels, cutting)


def _best_cutting(
    audio: LongAudio, segments: Callable[..., Iterator[SegmentFrames]]
) -> Cutting | None:
    """The way of cutting, if any, that gives the model most confidence on a sample.

    A model does best on audio that is as long as its training clips and starts as they do,
    and a `.nemo` file does not say how that was.
    """
    start = max(0, len(audio.levels) - _TRIAL_LENGTH) // 2
    levels = audio.levels[start : start + _TRIAL_LENGTH]
    sample = list(audio.clips([(start, start + len(levels))]))

    @cache
    def confidence(cutting: Cutting | None) -> float:
        found = segments(sample, levels, cutting)
        return sum(float(part.amax(-1).sum()) for each in found for part in each.log_probs)

    best = max((Cutting(_LONGEST_TRIED[-1], lead) for lead in _LEADS_TRIED), key=confidence)
    return max([None, *(replace(best, longest=n) for n in _LONGEST_TRIED)], key=confidence)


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
