"""Which dev and test rows share audio with what a model, or one it started from, trained on."""

import filecmp
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from asrflow.corpus.holdout import shares_audio
from asrflow.io.rows import Row


def find_trained_on(held_out: Sequence[Row], training: Iterable[Row]) -> set[str]:
    """The `audio_id` of each held-out row that is a training row's clip, or overlaps one."""
    by_id = defaultdict(list)
    for row in held_out:
        # A clip that a merge converted is named after the row that it was made for.
        for name in (row.fields["audio_id"], Path(row.audio_filepath).stem):
            by_id[name].append(row.fields["audio_id"])
    files, found = _HeldOutFiles(held_out), set[str]()
    for clip in map(_SourceClip.of, training):
        found.update(by_id.get(clip.audio_id, ()))
        found.update(other.audio_id for other in files.overlapping(clip))
    return found


class _SourceClip(NamedTuple):
    """A row's place in the file that it came from, before any conversion."""

    start: float
    end: float
    path: str
    channel: str
    is_segment: bool
    audio_id: str

    @classmethod
    def of(cls, row: Row) -> "_SourceClip":
        fields, path, start = row.fields, row.audio_filepath, row.offset
        if isinstance(original := fields.get("original_filepath"), str):
            path, start = original, start + _number(fields.get("original_offset"))
        channel = str(fields.get("original_channel", row.channel))
        is_segment = "offset" in fields or "original_offset" in fields
        return cls(start, start + row.duration, path, channel, is_segment, fields["audio_id"])


def _number(value: object) -> float:
    """A corpus may bring a field of the same name, with anything in it."""
    return value if isinstance(value, int | float) else 0.0


class _HeldOutFiles:
    """A file is known by its path, and one that is cut into segments by its bytes too."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._clips: dict[str, list[_SourceClip]] = defaultdict(list)
        for clip in sorted(map(_SourceClip.of, rows)):
            self._clips[clip.path].append(clip)
        self._longest = max((row.duration for row in rows), default=0.0)
        self._by_size: dict[int, list[str]] = defaultdict(list)
        for path in self._clips:
            with suppress(OSError):
                self._by_size[os.path.getsize(path)].append(path)
        self._have_same_bytes = cache(partial(filecmp.cmp, shallow=False))
        self._cut = {c.path for clips in self._clips.values() for c in clips if c.is_segment}

    def overlapping(self, clip: _SourceClip) -> Iterator[_SourceClip]:
        for path in self._same_files(clip):
            clips = self._clips[path]
            first, last = (
                bisect_left(clips, (at,)) for at in (clip.start - self._longest, clip.end)
            )
            for other in clips[first:last]:
                if other.channel == clip.channel and shares_audio(other[:2], clip[:2]):
                    yield other

    def _same_files(self, clip: _SourceClip) -> Iterator[str]:
        if clip.path in self._clips:
            yield clip.path
        # Two whole files are told by their `audio_id`, so most corpora need no look at the disk.
        if not (self._cut or clip.start):
            return
        with suppress(OSError):
            for path in self._by_size.get(os.path.getsize(clip.path), ()):
                may_be_a_copy = path != clip.path and (clip.start or path in self._cut)
                if may_be_a_copy and self._have_same_bytes(path, clip.path):
                    yield path
