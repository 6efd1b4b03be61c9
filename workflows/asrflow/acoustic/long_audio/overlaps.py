"""Joining the words of two clips that overlap, so that none is lost or doubled."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter

from asrflow.text.subtitles import Word, within

_SAME_TIME_SECONDS = 0.25
_start = attrgetter("start")


def splice(words: list[Word], later: Sequence[Word], start: float, end: float) -> None:
    """Extend `words` by those of a clip that shares the audio from `start` to `end` with them.

    The joint is the word nearest the middle that both have at that time. Where they agree on
    none, it is the middle.
    """
    middle = (start + end) / 2
    agreed = [
        (abs(words[ours].start - middle), apart, ours + 1, theirs + 1)
        for ours in range(bisect_left(words, start, key=_start), len(words))
        for theirs in range(bisect_left(later, end, key=_start))
        if (apart := abs(words[ours].start - later[theirs].start)) <= _SAME_TIME_SECONDS
        and _letters(words[ours]) == _letters(later[theirs])
    ]
    at_the_middle = [bisect_left(each, middle, key=_start) for each in (words, later)]
    kept, skipped = min(agreed)[2:] if agreed else at_the_middle
    words[kept:] = later[skipped:]
    if 0 < kept < len(words):
        words[kept - 1 : kept] = within([words[kept - 1]], words[kept].start)


def _letters(word: Word) -> str:
    """A clip's first word may have a capital, and its last a full stop."""
    return re.sub(r"\W", "", word.word.casefold())
