"""Cutting a long recording, in its pauses, into segments like the clips that models train on."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from asrflow.io.rows import SAMPLE_RATE, Audio

STEP = SAMPLE_RATE // 100
"""Samples for each level. Times in this module count levels."""

_DIGITAL_SILENCE_DB = -120
_SHORTEST_PAUSE = 15
_SECOND = 100
_LONG_PAUSE = _SECOND
_SURROUNDINGS = 5 * _SECOND
# A pause lies this far, at most, up from the quietest to the loudest of its surroundings.
_QUIET_SHARE = 0.35
_LEAST_CONTRAST_DB = 12

Levels = NDArray[np.float32]
Span = tuple[int, int]


@dataclass(frozen=True)
class Cutting:
    longest: int
    lead: int
    """How much of a pause is kept before the speech, and `trail` how much after it."""
    trail: int = 30


def measure_levels(blocks: Iterable[Audio]) -> tuple[Levels, int]:
    """The power of each 10 ms, in dB, and the number of samples."""
    powers, held = [np.zeros(0, np.float32)], np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        whole = len(held) // STEP * STEP
        powers.append(held[:whole].reshape(-1, STEP).var(axis=1))
        held = held[whole:]
    levels = 10 * np.log10(np.concatenate(powers) + 10 ** (_DIGITAL_SILENCE_DB / 10))
    return levels, len(levels) * STEP + len(held)


def find_pauses(levels: Levels) -> list[Span]:
    quiet = levels < _DIGITAL_SILENCE_DB + 1
    for start in range(0, len(levels), _SECOND):
        second = slice(start, start + _SECOND)
        around = levels[max(0, start - _SURROUNDINGS) : second.stop + _SURROUNDINGS]
        low, high = np.percentile(around, [3, 97])
        if high - low >= _LEAST_CONTRAST_DB:
            quiet[second] |= levels[second] < low + _QUIET_SHARE * (high - low)
    edges = np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2)
    return [(start, end) for start, end in edges.tolist() if end - start >= _SHORTEST_PAUSE]


def cut(levels: Levels, cutting: Cutting) -> list[Span]:
    """Segments with all of the sound. One stays too long only if it has no pause to cut in."""
    spans = []
    cuts = _choose_cuts(len(levels), find_pauses(levels), cutting.longest)
    for before, after in pairwise([(0, 0), *cuts, (len(levels), len(levels))]):
        if before[1] == after[0]:
            continue
        start = before[1] - _margin(before, cutting.lead, cutting)
        end = after[0] + _margin(after, cutting.trail, cutting)
        # Digital silence would spoil the statistics that a model normalises its features by.
        sound = np.flatnonzero(levels[start:end] > _DIGITAL_SILENCE_DB + 1)
        if len(sound):
            spans.append((start + int(sound[0]), start + int(sound[-1]) + 1))
    return spans


def _choose_cuts(length: int, pauses: list[Span], longest: int) -> list[Span]:
    """Cut in the longest pause, and again on both sides, until the segments are short enough."""
    cuts, segments = [], [(0, length, pauses)]
    while segments:
        start, end, inside = segments.pop()
        if not inside:
            continue
        ranks = [(b - a, -abs(a + b - start - end)) for a, b in inside]
        index = ranks.index(max(ranks))
        pause = inside[index]
        if end - start > longest or pause[1] - pause[0] >= _LONG_PAUSE:
            cuts.append(pause)
            segments += [(start, pause[0], inside[:index]), (pause[1], end, inside[index + 1 :])]
    return sorted(cuts)


def _margin(pause: Span, wanted: int, cutting: Cutting) -> int:
    """A short pause is shared out between the segments on its two sides."""
    return min(wanted, wanted * (pause[1] - pause[0]) // (cutting.lead + cutting.trail))
