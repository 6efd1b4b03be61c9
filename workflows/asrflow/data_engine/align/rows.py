"""From timed words to rows that start and end in pauses."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from asrflow.data_engine.align.timing import Spoken
from asrflow.data_engine.forced import SpeltWord
from asrflow.data_engine.matcher import text_of
from asrflow.data_engine.records import Reason, Segment
from asrflow.data_engine.settings import AlignSettings

# All in seconds. Over music the level shows no pause, and only a gap between tokens does.
_GAP_THAT_IS_A_PAUSE = 0.5
_SOUND_BESIDE_A_TOKEN, _MOST_SOUND_BESIDE_A_TOKEN = 0.15, 0.6
_LEAD, _TRAIL = 0.2, 0.3
_LONGEST_PAUSE_IN_A_ROW = 1.5

Pause = tuple[float, float]


class _Joint(NamedTuple):
    """Between two things said: where a row would end, and where the next would start."""

    end: float
    start: float
    pause: float
    """0 within running speech."""
    gap: float


def cut_rows(
    spoken: Sequence[Spoken],
    words: Sequence[SpeltWord],
    pauses: Sequence[Pause],
    seconds: float,
    settings: AlignSettings,
) -> Iterator[Segment]:
    """Segments in the order of time, which hold each word once. They have no scores yet."""
    joints, unread = _joints(spoken, pauses, seconds), _unread(spoken, len(words))

    def not_read(places: range, time: float) -> Iterator[Segment]:
        for skipped in filter(None, map(unread.get, places)):
            yield Segment(time, time, text_of(words[skipped]), reason=Reason.NOT_READ)

    for reason, first, last in _passages(spoken, joints, unread):
        parts = [(first, last)] if reason else _split(joints, first, last, settings)
        for start, end in parts:
            said = [words[each.word] for each in spoken[start:end] if each.word is not None]
            yield from not_read(range(start, end), joints[start].start)
            yield Segment(joints[start].start, joints[end].end, text_of(said), reason=reason)
    yield from not_read(range(len(spoken), len(spoken) + 1), seconds)


def _joints(spoken: Sequence[Spoken], pauses: Sequence[Pause], seconds: float) -> list[_Joint]:
    """The one before each thing said, and the one after the last."""
    middles = [(start + end) / 2 for start, end in pauses]
    ends, starts = [-2, *(s.end for s in spoken)], [*(s.start for s in spoken), seconds + 2]
    joints = []
    for before, after in zip(ends, starts, strict=True):
        inside = pauses[bisect_left(middles, before) : bisect_left(middles, after)]
        if inside:
            start = min(max(before, inside[0][0]), before + _MOST_SOUND_BESIDE_A_TOKEN)
            end = max(min(after, inside[-1][1]), after - _MOST_SOUND_BESIDE_A_TOKEN)
        elif after - before >= _GAP_THAT_IS_A_PAUSE:
            start, end = before + _SOUND_BESIDE_A_TOKEN, after - _SOUND_BESIDE_A_TOKEN
        else:
            start = end = (before + after) / 2
        share = min(1, (end - start) / (_LEAD + _TRAIL))
        cuts = (
            min(max(round(t, 3), 0), seconds) for t in (start + share * _TRAIL, end - share * _LEAD)
        )
        joints.append(_Joint(next(cuts), next(cuts), end - start, after - before))
    return joints


def _unread(spoken: Sequence[Spoken], count: int) -> dict[int, slice]:
    """By joint, the words that were passed over there."""
    unread, expected = {}, 0
    for place, word in enumerate([*(each.word for each in spoken), count]):
        if word is not None:
            if word > expected:
                unread[place] = slice(expected, word)
            expected = word + 1
    return unread


def _passages(
    spoken: Sequence[Spoken], joints: Sequence[_Joint], unread: dict[int, slice]
) -> Iterator[tuple[Reason | None, int, int]]:
    """Runs of joints that can become rows, or else cannot, with the reason.

    A phrase, from pause to pause, is lost whole to a mismatch: the word at which a mismatch
    starts is too uncertain to cut at.
    """

    def objection(phrase: tuple[int, int]) -> Reason | None:
        first, last = phrase
        in_text = [each.word is not None for each in spoken[first:last]]
        if all(in_text) and not any(place in unread for place in range(first + 1, last)):
            return None
        return Reason.NO_PAUSE if any(in_text) else Reason.NOT_IN_TEXT

    stops = [place for place, joint in enumerate(joints) if joint.pause]
    for reason, run in groupby(pairwise(stops), objection):
        phrases = list(run)
        breaks = [
            place
            for place, _ in phrases[1:]
            if place in unread or joints[place].pause > _LONGEST_PAUSE_IN_A_ROW
        ]
        for first, last in pairwise([phrases[0][0], *breaks, phrases[-1][1]]):
            yield reason, first, last


def _split(
    joints: Sequence[_Joint], first: int, last: int, settings: AlignSettings
) -> Iterator[tuple[int, int]]:
    """Each row ends in the longest pause within its reach, or failing that in the widest gap."""

    def seconds(start: int, end: int) -> float:
        return round(joints[end].end - joints[start].start, 3)

    def merit(place: int) -> tuple[bool, float, float]:
        shorter = min(seconds(first, place), seconds(place, last))
        return shorter >= settings.min_duration, joints[place].pause, joints[place].gap

    while seconds(first, last) > settings.max_duration and last - first > 1:
        beyond = first + 2
        while seconds(first, beyond) <= settings.max_duration:
            beyond += 1
        cut = max(range(first + 1, beyond), key=merit)
        yield first, cut
        first = cut
    yield first, last
