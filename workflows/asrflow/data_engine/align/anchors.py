"""Places where a model's transcript and a text surely agree, found in about linear time."""

import math
from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# A run of letters is this unlikely to match by chance, were all letters equally common.
_CHANCE = 1e-9
_MOST_PLACES = 6
# The rest count letters.
_SECTION, _DRIFT = 256, 32
_FEWEST_MATCHES_IN_A_SECTION = 3
_MARGIN = 40

Pairs = NDArray[np.int64]
"""[n, 2]: a place in the transcript, and one in the text."""


def find_anchors(hypothesis: str, text: str) -> Pairs:
    """Both ascend. None lies near the end of an agreeing passage, where chance may prolong it."""
    size = min(max(3, math.ceil(math.log(_CHANCE, 1 / max(2, len(set(text)))))), 10)
    chain = _longest_chain(_supported(_matches(hypothesis, text, size), size))
    step, drift = np.diff(chain[:, 0]), np.abs(np.diff(chain[:, 1] - chain[:, 0]))
    breaks = np.flatnonzero((step > _SECTION) | (drift > 8 + step / 5)) + 1
    inner = [chain[:0]]
    for start, end in pairwise([0, *breaks, len(chain)] if len(chain) else []):
        places = chain[start:end, 0]
        from_ends = np.minimum(places - places[0], places[-1] - places)
        inner.append(chain[start:end][from_ends >= _MARGIN])
    return np.concatenate(inner) + size // 2


def _matches(hypothesis: str, text: str, size: int) -> Pairs:
    """A run that the text often repeats is looked for only near the same share of the text."""
    places = defaultdict(list)
    for place in range(len(text) - size + 1):
        places[text[place : place + size]].append(place)
    pairs: list[int] = []
    for place in range(len(hypothesis) - size + 1):
        if found := places.get(hypothesis[place : place + size]):
            nearest = bisect_left(found, place * len(text) / len(hypothesis))
            first = max(0, min(nearest - _MOST_PLACES // 2, len(found) - _MOST_PLACES))
            # Descending, so that a chain takes at most one of them.
            for other in reversed(found[first : first + _MOST_PLACES]):
                pairs += place, other
    return np.array(pairs, np.int64).reshape(-1, 2)


def _supported(pairs: Pairs, size: int) -> Pairs:
    """Those with other, separate matches nearby, at much the same shift between the two texts."""
    drifts = (pairs[:, 1] - pairs[:, 0]) // _DRIFT
    _, cells = np.unique((pairs[:, 0] // _SECTION << 32) + drifts, return_inverse=True)
    separate = np.unique(cells * _SECTION + pairs[:, 0] % _SECTION // size) // _SECTION
    return pairs[np.bincount(separate)[cells] >= _FEWEST_MATCHES_IN_A_SECTION]


def _longest_chain(pairs: Pairs) -> Pairs:
    """The longest subsequence that ascends in the text, by patience sorting."""
    tops: list[int] = []
    holders: list[int] = [-1]
    earlier = np.zeros(len(pairs), np.int64)
    for index, place in enumerate(pairs[:, 1].tolist()):
        length = bisect_left(tops, place)
        earlier[index] = holders[length]
        tops[length : length + 1], holders[length + 1 : length + 2] = [place], [index]
    chain, index = [], holders[-1]
    while index >= 0:
        chain.append(index)
        index = earlier[index]
    return pairs[chain[::-1]]
