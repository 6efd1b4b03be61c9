"""The cheapest path through a CTC model's output that spells a given text.

A cost is how far a label's log-probability lies below that of the frame's best label. So a text
that the model would have written itself costs nothing, however unsure the model is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

Costs = NDArray[np.float16]
"""[frames, pieces and blank]."""
Indices = NDArray[np.int64]

# In place of a label. Off the text, a path passes over speech or words.
_OFF_TEXT, _ANY_SPEECH = -1, -2
_LEAPT = 4
HIGHEST_COST = 8.0
"""So that one wrong token, however sure the model is, does not outweigh the words around it."""
# Without them, one recognition error would condemn a row of two words.
_SPARE_TOKENS = 2


class SpeltWord(NamedTuple):
    text: str
    ids: Sequence[int] | None
    """None if the model cannot spell it, as with digits. Any speech then stands for it."""
    is_joined: bool = False
    """It follows the word before it with no space."""


@dataclass(frozen=True)
class Detours:
    """What it costs to leave the text: once, then for each frame of speech and each token."""

    leaving: float
    frame: float
    token: float


NO_DETOURS = Detours(inf, 1.5, 0)


@dataclass(frozen=True)
class ForcedPath:
    """For each frame."""

    labels: Indices
    """Negative off the text, and in a word that the model cannot spell."""
    words: Indices
    """The word whose token this is, or -1."""
    costs: NDArray[np.float32]


def forced_path(costs: Costs, words: Sequence[SpeltWord], detours: Detours) -> ForcedPath | None:
    """None if there are too few frames for the words, which with detours means none.

    Time and memory grow with frames times tokens.
    """
    blank = costs.shape[1] - 1
    states = zip(*_states(words, blank, detours), strict=True)
    labels, entries, owners, leaps, leap_costs = map(np.array, states)
    off_text = np.where(costs[:, blank:] > 0, detours.frame, 0)
    table = np.hstack([costs, off_text / 2, off_text], dtype=np.float32)
    if not len(path := _viterbi(table, labels, entries, leaps, leap_costs)):
        return None
    return ForcedPath(labels[path], owners[path], table[np.arange(len(path)), labels[path]])


def fit(path_costs: NDArray[np.float32], costs: Costs, tokens: int) -> float:
    """1 if the text is what the model recognised, and 0 if no token of it is.

    The cost is shared among the text's tokens or the frames of speech, whichever are fewer, so that
    half a text scores as badly as one with a half too much.
    """
    shared_among = min(tokens, int((costs[:, -1] > 0).sum())) + _SPARE_TOKENS
    return round(max(0.0, 1 - float(path_costs.sum()) / shared_among / HIGHEST_COST), 3)


def count_tokens(words: Sequence[SpeltWord]) -> int:
    return sum(len(word.ids or word.text) for word in words)


class _State(NamedTuple):
    label: int
    entries: tuple[float, float, float]
    """What it costs to enter it from each of the three states before it. Staying is free."""
    word: int = -1
    leap: int = 0
    """An off-text state is also reached from the previous one, within a frame and over a word."""
    leap_cost: float = inf


def _states(words: Sequence[SpeltWord], blank: int, detours: Detours) -> list[_State]:
    """In a row: between two words an off-text state and a blank, and a blank between two tokens."""
    off_text, pause = _State(_OFF_TEXT, (detours.leaving, inf, inf)), _State(blank, (0, 0, inf))
    states = [_State(blank, (inf, inf, inf)), off_text, pause]
    for number, word in enumerate(words):
        ids, leap = word.ids or [_ANY_SPEECH], len(states) - 2
        # Two equal labels need a blank between them.
        states.append(_State(ids[0], (0, 0, inf if ids[0] == states[-3].label else 0), number))
        for before, label in pairwise(ids):
            states.append(_State(blank, (0, inf, inf)))
            states.append(_State(label, (0, inf if label == before else 0, inf), number))
        states += off_text._replace(leap=leap, leap_cost=detours.token * len(ids)), pause
    return states


@njit(cache=True)
def _viterbi(
    table: NDArray[np.float32],
    labels: Indices,
    entries: NDArray[np.float64],
    leaps: Indices,
    leap_costs: NDArray[np.float64],
) -> Indices:
    """Each frame's state; empty if the last state cannot be reached."""
    frames, states = len(table), len(labels)
    steps = np.zeros((frames, states), np.int8)
    before, now = np.full(states, inf), np.full(states, inf)
    before[0] = 0
    for frame in range(frames):
        for state in range(states):
            best, step = before[state], 0
            for back in range(1, min(state, 3) + 1):
                if before[state - back] + entries[state, back - 1] < best:
                    best, step = before[state - back] + entries[state, back - 1], back
            best += table[frame, labels[state]]
            if now[leaps[state]] + leap_costs[state] < best:
                best, step = now[leaps[state]] + leap_costs[state], _LEAPT
            now[state], steps[frame, state] = best, step
        before, now = now, before
    last = states - 1
    for state in range(states - 3, states - 1):
        if before[state] < before[last]:
            last = state
    path = np.zeros(frames if before[last] < inf else 0, np.int64)
    for frame in range(len(path) - 1, -1, -1):
        path[frame] = last
        while steps[frame, last] == _LEAPT:
            last = leaps[last]
        last -= steps[frame, last]
    return path
