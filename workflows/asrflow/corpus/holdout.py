"""Keeping training apart from dev and test, and cutting a dev set where there is none."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from asrflow.corpus.records import Utterance

_FEWEST_SPEAKERS = 8
# Neighbouring segments often share a little padding.
_SHARED_PADDING_SECONDS = 0.25


class HeldOutAudio:
    """The stretches of recordings that dev and test use, whatever their files are called."""

    def __init__(self) -> None:
        self._rows: dict[str, list[tuple[int, int, str, int]]] = defaultdict(list)

    def add(self, row: Utterance) -> None:
        end = row.clip.start + row.clip.frames
        self._rows[row.recording].append((row.clip.start, end, row.file, row.line))

    def overlap(self, row: Utterance) -> str | None:
        """The place of a held-out row that shares audio with this one."""
        clip = row.clip
        for start, end, file, line in self._rows.get(row.recording, ()):
            shared = min(end, clip.start + clip.frames) - max(start, clip.start)
            half = min(end - start, clip.frames) / 2
            if shared > min(half, _SHARED_PADDING_SECONDS * clip.rate):
                return f"{file}, line {line}"
        return None


@dataclass(frozen=True)
class DevCut:
    by: str
    takes: Callable[[Utterance], bool]


class DevCutter:
    """Sees every training row, then picks by digests: paths, order and seed play no part."""

    def __init__(self) -> None:
        self._speakers: dict[str | None, float] = defaultdict(float)
        self._ranks, self._seconds = array("Q"), array("d")

    def see(self, rows: Iterable[Utterance]) -> None:
        for row in rows:
            self._speakers[row.speaker] += row.seconds
            self._ranks.append(_rank(row.audio_id))
            self._seconds.append(row.seconds)

    def cut(self, fraction: float, max_hours: float) -> DevCut | None:
        """None where there is only one clip, which training needs."""
        total = sum(self._speakers.values())
        target = min(fraction * total, max_hours * 3600)
        # Where many rows name no speaker, the named ones would be a narrow sample.
        if self._speakers.get(None, 0) <= total / 2 and (speakers := self._pick_speakers(target)):
            return DevCut("speaker", lambda row: row.speaker in speakers)
        ranks, places = np.unique(np.asarray(self._ranks, np.uint64), return_inverse=True)
        if len(ranks) < 2:
            return None
        taken = np.cumsum(np.bincount(places, np.asarray(self._seconds)))
        last = int(ranks[min(int(np.searchsorted(taken, target)), len(ranks) - 2)])
        return DevCut("row", lambda row: _rank(row.audio_id) <= last)

    def _pick_speakers(self, target: float) -> set[str]:
        named = sorted((name for name in self._speakers if name is not None), key=_rank)
        if len(named) < _FEWEST_SPEAKERS:
            return set()
        # Several small speakers make a better dev set than one large one, so they go first.
        named.sort(key=lambda name: self._speakers[name] > target / 2)
        picked, seconds = set(), 0.0
        for name in named:
            if seconds < target and seconds + self._speakers[name] <= 3 * target:
                picked.add(name)
                seconds += self._speakers[name]
        is_usable = seconds >= target / 2 and len(picked) <= len(named) / 2
        return picked if is_usable else set()


def _rank(name: str) -> int:
    return xxh3_64_intdigest(name.encode())
