"""A recording as clips that fit a limit, and running a model over clips in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from asrflow.acoustic.long_audio.pauses import STEP, Cutting, Levels, Span, cut, measure_levels
from asrflow.io.rows import SAMPLE_RATE, Audio

Result = TypeVar("Result")

LEVELS_A_SECOND = SAMPLE_RATE // STEP
_LEAD, _TRAIL = 20, 30
_QUIET_SPOT = 10
_BATCHES_SORTED_TOGETHER = 5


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


class CutRecording:
    """`read` gives the audio's blocks, anew at each call. Long pauses are in no clip."""

    def __init__(self, read: Callable[[], Iterable[Audio]], longest_seconds: float) -> None:
        self._read, longest = read, int(longest_seconds * LEVELS_A_SECOND)
        self.levels, samples = measure_levels(read())
        self.seconds = samples / SAMPLE_RATE
        is_whole = len(self.levels) <= longest
        cutting = Cutting(longest if is_whole else longest - _LEAD - _TRAIL, _LEAD, _TRAIL)
        # Where two share a short pause, rounding may leave one level between them.
        spans = [
            (start, following if following == end + 1 else end)
            for (start, end), (following, _) in pairwise([*cut(self.levels, cutting), (0, 0)])
        ]
        self._spans = [part for span in spans for part in _within(span, self.levels, longest)]

    @property
    def times(self) -> list[tuple[float, float]]:
        """The start and the end of each clip, in seconds."""
        return [(start / LEVELS_A_SECOND, end / LEVELS_A_SECOND) for start, end in self._spans]

    def clips(self) -> Iterator[Audio]:
        reader = BlockReader(self._read())
        for start, end in self._spans:
            yield np.concatenate(list(reader.read(start * STEP, end * STEP)))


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


def in_batches(
    infer: Callable[[list[Audio]], Sequence[Result]],
    clips: Iterable[Audio],
    batch_seconds: float,
    on_progress: Callable[[float], None],
) -> Iterator[Result]:
    """In the order of `clips`, of which a few batches' worth are held and sorted by length."""
    batch_samples = batch_seconds * SAMPLE_RATE
    for held in in_groups(clips, len, _BATCHES_SORTED_TOGETHER * batch_samples):
        order = sorted(range(len(held)), key=lambda i: -len(held[i]))
        results: dict[int, Result] = {}
        while order:
            size = max(1, int(batch_samples / len(held[order[0]])))
            batch, order = order[:size], order[size:]
            results.update(zip(batch, infer([held[i] for i in batch]), strict=True))
            on_progress(sum(len(held[i]) for i in batch) / SAMPLE_RATE)
        yield from (results[i] for i in range(len(held)))


def in_groups(
    items: Iterable[Result], size_of: Callable[[Result], float], enough: float
) -> Iterator[list[Result]]:
    group, size = [], 0.0
    for item in items:
        group.append(item)
        if (size := size + size_of(item)) >= enough:
            yield group
            group, size = [], 0.0
    if group:
        yield group
