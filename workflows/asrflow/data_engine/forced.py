"""The cheapest path through a CTC model's output that spells a given text.

A cost is how far a label's log-probability lies below that of the frame's best label. So a text
that the model would have written itself costs nothing, however unsure the model is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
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


NO_DETOURS = Detours(np.inf, 1.5, 0)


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
    states = _States(words, blank, detours)
    off_text = np.where(costs[:, blank:] > 0, detours.frame, 0)
    table = np.hstack([costs, off_text / 2, off_text], dtype=np.float32)
    labels, leaps = np.array(states.labels), np.array(states.leaps)
    path = _viterbi(
        table, labels, np.array(states.entries, float), leaps, np.array(states.leap_costs)
    )
    if len(path) == 0:
        return None
    on_path = labels[path]
    return ForcedPath(on_path, np.array(states.words)[path], table[np.arange(len(path)), on_path])


def fit(path_costs: NDArray[np.float32], costs: Costs, tokens: int) -> float:
    """1 if the text is what the model recognised, and 0 if no token of it is.

    The cost is shared among the text's tokens or the frames of speech, whichever are fewer, so that
    half a text scores as badly as one with a half too much.
    """
    shared_among = min(tokens, int((costs[:, -1] > 0).sum())) + _SPARE_TOKENS
    return round(max(0.0, 1 - float(path_costs.sum()) / shared_among / HIGHEST_COST), 3)


def count_tokens(words: Sequence[SpeltWord]) -> int:
    return sum(len(word.ids or word.text) for word in words)


class _States:
    """In a row: between two words an off-text state and a blank, and a blank between two tokens.

    A state is entered from itself or from one of the three before it. An off-text state is also
    reached from the previous one within a frame, which leaps over a word.
    """

    def __init__(self, words: Sequence[SpeltWord], blank: int, detours: Detours) -> None:
        self.labels, self.words, self.entries = [blank], [-1], [(np.inf, np.inf, np.inf)]
        self.leaps, self.leap_costs, self._off_text = [0], [np.inf], 0
        self._between_words(blank, detours.leaving, np.inf)
        for number, word in enumerate(words):
            ids = word.ids or [_ANY_SPEECH]
            # Two equal labels need a blank between them.
            self._add(ids[0], number, 0, 0, np.inf if ids[0] == self.labels[-3] else 0)
            for label in ids[1:]:
                self._add(blank, -1, 0)
                self._add(label, number, 0, np.inf if label == self.labels[-2] else 0)
            self._between_words(blank, detours.leaving, detours.token * len(ids))

    def _between_words(self, blank: int, leaving: float, leap_cost: float) -> None:
        self._add(_OFF_TEXT, -1, leaving)
        self.leaps[-1], self.leap_costs[-1] = self._off_text, leap_cost
        self._off_text = len(self.labels) - 1
        self._add(blank, -1, 0, 0)

    def _add(
        self, label: int, word: int, one: float, two: float = np.inf, three: float = np.inf
    ) -> None:
        self.labels.append(label)
        self.words.append(word)
        self.entries.append((one, two, three))
        self.leaps.append(0)
        self.leap_costs.append(np.inf)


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
    before, now = np.full(states, np.inf), np.full(states, np.inf)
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
    path = np.zeros(frames if before[last] < np.inf else 0, np.int64)
    for frame in range(len(path) - 1, -1, -1):
        path[frame] = last
        while steps[frame, last] == _LEAPT:
            last = leaps[last]
        last -= steps[frame, last]
    return path
