"""Reading a recording of any length, and running a model over it in clips that fit a limit."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from asrflow.acoustic.decoding.batching import OnProgress, in_batches
from asrflow.acoustic.long_audio.pauses import STEP, Cutting, Levels, Span, cut, measure_levels
from asrflow.acoustic.settings import Chunking
from asrflow.base.parallel import Result
from asrflow.io.rows import SAMPLE_RATE, Audio

Read = Callable[[], Iterable[Audio]]
"""Gives a recording's blocks, anew at each call."""

LEVELS_A_SECOND = SAMPLE_RATE // STEP
_LEAD, _TRAIL = 20, 30
_QUIET_SPOT = 10


class BlockReader:
    """Reads ranges of samples from a stream of blocks, forwards only."""

    def __init__(self, blocks: Iterable[Audio]) -> None:
        self._blocks, self._block, self._position = iter(blocks), np.zeros(0, np.float32), 0

    def read(self, start: int, end: int) -> Iterator[Audio]:
        while True:
            if len(part := self._block[max(0, start - self._position) : end - self._position]):
                yield part
            following = self._position + len(self._block)
            if end <= following or (block := next(self._blocks, None)) is None:
                return
            self._block, self._position = block, following


class LongAudio:
    def __init__(self, read: Read) -> None:
        self.read = read
        self.levels, samples = measure_levels(read())
        self.seconds = samples / SAMPLE_RATE

    def reporting(self, on_progress: OnProgress) -> Iterator[Audio]:
        for block in self.read():
            on_progress(len(block) / SAMPLE_RATE)
            yield block

    def spans(self, longest_seconds: float) -> list[Span]:
        """Of its clips. Long pauses are in none."""
        longest = int(longest_seconds * LEVELS_A_SECOND)
        spans = self._between_pauses(longest)
        return [part for span in spans for part in _within(span, self.levels, longest)]

    def chunks(self, chunking: Chunking) -> Iterator[Span]:
        """The same, but that they overlap wherever they are not cut in a long pause."""
        longest = int(chunking.chunk_seconds * LEVELS_A_SECOND)
        reach = int(chunking.overlap_seconds * LEVELS_A_SECOND / 2)
        spans = [(0, math.ceil(self.seconds * LEVELS_A_SECOND))] if self.seconds else []
        if chunking.cut_at_pauses and self.seconds > chunking.chunk_seconds:
            spans = self._between_pauses(len(self.levels))
        for start, end in spans:
            room = longest - 2 * reach if end - start > longest else longest
            for first, last in _within((start, end), self.levels, room):
                yield max(start, first - reach), min(end, last + reach)

    def _between_pauses(self, longest: int) -> list[Span]:
        is_whole = len(self.levels) <= longest
        cutting = Cutting(longest if is_whole else longest - _LEAD - _TRAIL, _LEAD, _TRAIL)
        # Where two share a short pause, rounding may leave one level between them.
        return [
            (start, following if following == end + 1 else end)
            for (start, end), (following, _) in pairwise([*cut(self.levels, cutting), (0, 0)])
        ]

    def clips(self, spans: Iterable[Span]) -> Iterator[Audio]:
        """A span may begin inside the one before."""
        reader, clip, reached = BlockReader(self.read()), np.zeros(0, np.float32), 0
        for start, end in spans:
            shared = clip[len(clip) - max(0, reached - start * STEP) :]
            clip = np.concatenate([shared, *reader.read(max(reached, start * STEP), end * STEP)])
            reached = start * STEP + len(clip)
            yield clip


def infer_by_clips(
    infer: Callable[[list[Audio]], Sequence[Result]],
    recordings: Sequence[LongAudio],
    longest_seconds: float,
    batch_seconds: float,
    on_progress: OnProgress,
) -> Iterator[Iterator[tuple[float, float, Result]]]:
    """For each recording, each clip's start, end and result. Use up one before the next."""
    cut_up = [(audio, audio.spans(longest_seconds)) for audio in recordings]
    clips = (clip for audio, spans in cut_up for clip in audio.clips(spans))
    results = in_batches(infer, clips, batch_seconds, on_progress)
    for _, spans in cut_up:
        yield ((a / LEVELS_A_SECOND, b / LEVELS_A_SECOND, next(results)) for a, b in spans)


def _within(span: Span, levels: Levels, longest: int) -> Iterator[Span]:
    """Sound that has no pause is cut where it is quietest."""
    start, end = span
    while end - start > longest:
        low, high = start + longest // 3, min(start + longest, end - longest // 3)
        loudness = np.convolve(levels[low:high], np.ones(_QUIET_SPOT), "valid")
        quietest = low + int(loudness.argmin()) + _QUIET_SPOT // 2
        yield start, quietest
        start = quietest
    yield start, end
