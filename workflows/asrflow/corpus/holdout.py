"""Keeping training apart from dev and test, and cutting those sets where there are none."""

from array import array
from collections import defaultdict
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from asrflow.corpus.records import Clip, Filtered, Objection, Utterance

_FEWEST_SPEAKERS = 8
# Neighbouring segments often share a little padding.
_SHARED_PADDING_SECONDS = 0.25
_SLOT_SECONDS = 20

Interval = tuple[float, float]
"""A start and an end, in seconds."""


def shares_audio(first: Interval, second: Interval) -> bool:
    """Whether two segments of one recording have more in common than a little padding."""
    shared = min(first[1], second[1]) - max(first[0], second[0])
    half = min(first[1] - first[0], second[1] - second[0]) / 2
    return shared > min(half, _SHARED_PADDING_SECONDS) + 1e-9


class HeldOutAudio:
    """The segments of recordings that dev and test use, whatever their files are called."""

    def __init__(self) -> None:
        # By recording and slot of time, so that a row is compared only with its neighbours.
        self._rows: dict[str, dict[int, dict[Interval, tuple[str, int]]]] = defaultdict(dict)

    def add(self, rows: list[Utterance]) -> None:
        for row in rows:
            slots, segment = self._rows[row.recording], _segment(row.clip)
            for slot in _slots(segment):
                slots.setdefault(slot, {}).setdefault(segment, (row.file, row.line))

    def leaks(self, rows: list[Utterance]) -> dict[int, Objection]:
        """By place, the rows that share audio with a held-out one."""
        return {
            place: (Filtered.HELD_OUT, other)
            for place, row in enumerate(rows)
            if row.recording in self._rows and (other := self._overlapped(row))
        }

    def _overlapped(self, row: Utterance) -> str | None:
        slots, segment = self._rows[row.recording], _segment(row.clip)
        for slot in _slots(segment):
            for other, (file, line) in slots.get(slot, {}).items():
                if shares_audio(segment, other):
                    return f"{file}, line {line}"
        return None


def _segment(clip: Clip) -> Interval:
    return clip.start / clip.rate, (clip.start + clip.frames) / clip.rate


def _slots(segment: Interval) -> range:
    return range(int(segment[0] / _SLOT_SECONDS), int(segment[1] / _SLOT_SECONDS) + 1)


@dataclass(frozen=True)
class Cut:
    by: str
    takes: NDArray[np.bool_]
    """For each row that was seen, whether it is held out."""


class Cutter:
    """Sees every training row, then picks by digests: paths, order and seed play no part.

    Model-labelled rows play none either, so adding some to a corpus leaves its cuts as they were.
    """

    def __init__(self) -> None:
        self._speaker_numbers: dict[str | None, int] = defaultdict(count().__next__)
        self._speakers, self._ranks, self._seconds = array("q"), array("Q"), array("d")
        self._may_go = array("b")

    def see(self, rows: list[Utterance], may_go: bool = True) -> None:
        self._may_go.extend([may_go and not row.teacher for row in rows])
        rows = [row for row in rows if may_go and not row.teacher]
        self._speakers.extend([self._speaker_numbers[row.speaker] for row in rows])
        self._ranks.extend([xxh3_64_intdigest(row.audio_id.encode()) for row in rows])
        self._seconds.extend([row.seconds for row in rows])

    def cut(self, fraction: float, max_hours: float, earlier: Cut | None = None) -> Cut | None:
        """Of the rows that `earlier` left. None where that is only one clip, for training."""
        may_go = np.asarray(self._may_go, np.bool_)
        free = ~earlier.takes[may_go] if earlier else np.ones(len(self._seconds), np.bool_)
        if not free.any():
            return None
        speakers, seconds = np.asarray(self._speakers), np.asarray(self._seconds)
        total = sum(np.bincount(speakers, seconds).tolist())
        target = min(fraction * total, max_hours * 3600)
        sums = np.bincount(speakers, seconds * free).tolist()
        spoken = dict(zip(self._speaker_numbers, sums, strict=True))
        takes, places = np.zeros_like(may_go), np.flatnonzero(may_go)[free]
        # Where many rows name no speaker, the named ones would be a narrow sample.
        if spoken.get(None, 0) <= total / 2 and (picked := _pick_speakers(spoken, target)):
            takes[places] = np.isin(speakers[free], [self._speaker_numbers[n] for n in picked])
            return Cut("speaker", takes)
        ranks, clips = np.unique(np.asarray(self._ranks, np.uint64)[free], return_inverse=True)
        if len(ranks) < 2:
            return None
        taken = np.cumsum(np.bincount(clips, seconds[free]))
        takes[places] = clips <= min(int(np.searchsorted(taken, target)), len(ranks) - 2)
        return Cut("row", takes)


def _pick_speakers(spoken: dict[str | None, float], target: float) -> set[str]:
    """`spoken` is 0 for a speaker who is held out already."""
    if len(spoken.keys() - {None}) < _FEWEST_SPEAKERS:
        return set()
    named = [name for name in spoken if name is not None and spoken[name]]
    # Several small speakers make a better dev set than one large one, so they go first.
    named.sort(key=lambda name: (spoken[name] > target / 2, xxh3_64_intdigest(name.encode())))
    picked, seconds = set(), 0.0
    for name in named:
        if seconds < target and seconds + spoken[name] <= 3 * target:
            picked.add(name)
            seconds += spoken[name]
    is_usable = seconds >= target / 2 and len(picked) <= len(named) / 2
    return picked if is_usable else set()
