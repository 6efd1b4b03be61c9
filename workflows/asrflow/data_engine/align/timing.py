"""When each word of a text was said, and what was said beside the text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrflow.data_engine.align.anchors import find_anchors
from asrflow.data_engine.forced import Costs, Detours, Indices, SpeltWord, forced_path
from asrflow.data_engine.matcher import letters_of

_DETOURS = Detours(leaving=20, frame=1.5, token=1.5)
_WINDOW_FRAMES = 500
# Of frames times words. A larger window has no anchors, so only its two ends are searched.
_LARGEST_WINDOW = 15_000_000
_END_FRAMES, _END_WORDS = 3000, 300
_MOST_SECONDS_A_LETTER, _MOST_SECONDS_A_DIGIT = 0.25, 0.8


@dataclass(frozen=True)
class Frames:
    """A model's output for a whole recording, but for its long pauses."""

    costs: Costs
    times: NDArray[np.float64]
    """Of each frame's middle."""
    best: Indices


class Spoken(NamedTuple):
    """From the frame of its first letter to that of its last."""

    start: float
    end: float
    word: int | None
    """Its place in the text. None for one frame of speech that the text lacks."""


def time_words(
    frames: Frames, words: Sequence[SpeltWord], letters: Sequence[str]
) -> tuple[list[Spoken], NDArray[np.float32]]:
    """All that was said, in order, and each frame's cost. `letters` are those of each label."""
    spoken: list[Spoken] = []
    costs = np.array(frames.costs[:, -1], np.float32)
    has_letters = np.array([*map(bool, letters)])
    is_speech = has_letters[frames.best]
    for span, of_words in _windows(frames.best, words, letters):
        if (path := forced_path(frames.costs[span], words[of_words], _DETOURS)) is None:
            continue
        costs[span] = path.costs
        counts = np.where(path.labels < 0, is_speech[span], has_letters[path.labels.clip(0)])
        times, owners = frames.times[span][counts].tolist(), path.words[counts].tolist()
        for time, owner in zip(times, owners, strict=True):
            word = None if owner < 0 else of_words.start + owner
            goes_on = word is not None and spoken and spoken[-1].word == word
            spoken.append(Spoken(spoken.pop().start if goes_on else time, time, word))
    return [each._replace(word=None) if _overruns(each, words) else each for each in spoken], costs


def _overruns(spoken: Spoken, words: Sequence[SpeltWord]) -> bool:
    """A path may spread a word over a long pause, or one that it cannot spell over an advert."""
    if spoken.word is None:
        return False
    pace = _MOST_SECONDS_A_LETTER if words[spoken.word].ids else _MOST_SECONDS_A_DIGIT
    return spoken.end - spoken.start > 1 + pace * len(words[spoken.word].text)


def _windows(
    best: Indices, words: Sequence[SpeltWord], letters: Sequence[str]
) -> Iterator[tuple[slice, slice]]:
    """Frames and words that belong together. The words of no window were not read."""
    for (start, first), (end, last) in pairwise(_cuts(best, words, letters)):
        if (end - start) * (last - first) > _LARGEST_WINDOW:
            frames = min(_END_FRAMES, (end - start) // 2)
            count = min(_END_WORDS, (last - first) // 2)
            yield slice(start, start + frames), slice(first, first + count)
            yield slice(start + frames, end - frames), slice(first + count, first + count)
            start, first = end - frames, last - count
        yield slice(start, end), slice(first, last)


def _cuts(
    best: Indices, words: Sequence[SpeltWord], letters: Sequence[str]
) -> list[tuple[int, int]]:
    """Pairs of a frame and a word that start together."""
    ends = np.flatnonzero(np.diff(best, append=-1))
    tokens = [(letters[label], end + 1) for label, end in zip(best[ends], ends, strict=True)]
    tokens = [token for token in tokens if token[0]]
    # By the number of letters before it: the frame that follows a token, and a word's place.
    recognised = accumulate(len(text) for text, _ in tokens)
    frame_at = dict(zip(recognised, (int(end) for _, end in tokens), strict=True))
    written = [letters_of(word.text) for word in words]
    word_at = {count: place for place, count in enumerate(accumulate(map(len, written)), 1)}
    anchors = find_anchors("".join(text for text, _ in tokens), "".join(written)).tolist()
    found = [(frame_at[i], word_at[j]) for i, j in anchors if i in frame_at and j in word_at]
    cuts = [(0, 0)]
    for cut, following in pairwise([*found, (len(best), len(words))]):
        if following[0] - cuts[-1][0] > _WINDOW_FRAMES:
            cuts.append(cut)
    return [*cuts, (len(best), len(words))]
