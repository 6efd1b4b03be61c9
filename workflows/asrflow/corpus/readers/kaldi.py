"""Kaldi data folders: `text` and `wav.scp`, with `segments` and `utt2spk` where they exist."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.corpus.readers.fields import broken, set_segment
from asrflow.corpus.readers.paths import Locate, locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, RawRow
from asrflow.io.textfile import excerpt, is_undecoded

_TO_THE_END = re.compile(r"-1(?:\.0*)?(?:e\+?0+)?")
_IN_ARCHIVE = re.compile(r"(.+):(\d+)")
_Entry = tuple[str, int, str]


class _Lookup:
    """A file of `id value` lines. Files in the same order are read in step, holding nothing."""

    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries
        self._passed: dict[str, _Entry] = {}
        self._repeated: list[_Entry] = []

    def take(self, wanted: str) -> str | None:
        if wanted in self._passed:
            return self._passed.pop(wanted)[2]
        for entry in self._entries:
            if entry[0] == wanted:
                return entry[2]
            if self._passed.setdefault(entry[0], entry) is not entry:
                self._repeated.append(entry)
        return None

    def untaken(self) -> Iterator[_Entry]:
        return chain(self._passed.values(), self._repeated, self._entries)


def read(reading: Reading, folder: Path) -> Iterator[RawRow]:
    text, scp, segments = (folder / name for name in ("text", "wav.scp", "segments"))
    if reading.needs_text and not text.exists():
        raise UserError(f"{folder} has a wav.scp but no file `text`. Add the transcripts.")
    # Recipes write paths relative to their own folder, which holds data/<set>.
    locate = locator(reading, folder, *folder.parents[:2])
    has_segments = segments.exists()
    reading.watch(segments)
    recordings = _recordings(reading, scp) if has_segments else {}
    listing = segments if has_segments else scp
    audio = _Lookup(_entries(reading, listing))
    speakers = _Lookup(_entries(reading, folder / "utt2spk"))

    def placed(row: RawRow, where: str) -> RawRow:
        if has_segments:
            _set_recording(row, where.split(), recordings, locate)
        else:
            _set_audio(row, where, locate)
        return row

    for name, line, words in _entries(reading, text):
        where, speaker = audio.take(name), speakers.take(name)
        if is_undecoded(written := f"{name} {words} {where} {speaker}"):
            yield broken(str(text), line, Broken.ENCODING, excerpt(written))
            continue
        row = RawRow(str(text), line, text=words, extras={"id": name})
        row.speaker = speaker if speaker and speaker != name else None
        if not where:
            row.problem = Broken.NO_AUDIO, f"{name} is not in {listing.name}, or is in text twice"
        yield placed(row, where) if where else row
    for name, line, where in audio.untaken():
        row = broken(str(listing), line, Broken.NO_TEXT, f"{excerpt(name)} has no line in text")
        row.extras = {"id": excerpt(name)}
        yield row if reading.needs_text or not where or is_undecoded(where) else placed(row, where)


def _entries(reading: Reading, path: Path) -> Iterator[_Entry]:
    reading.watch(path)
    if path.exists():
        for number, line in reading.content_lines(path):
            name, *rest = line.split(None, 1)
            yield name, number, "".join(rest)


def _recordings(reading: Reading, scp: Path) -> dict[str, str]:
    recordings: dict[str, str] = {}
    for name, line, where in _entries(reading, scp):
        if recordings.setdefault(name, where) != where:
            raise UserError(f"{scp}, line {line} gives {name} a second file. Remove one of them.")
    return recordings


def _set_recording(
    row: RawRow, fields: list[str], recordings: dict[str, str], locate: Locate
) -> None:
    if len(fields) not in (3, 4) or not all(map(str.isdecimal, fields[3:])):
        row.problem = Broken.MALFORMED, f"segments has {excerpt(' '.join(fields))!r} for it"
    elif not (where := recordings.get(fields[0])):
        row.problem = Broken.NO_AUDIO, f"recording {fields[0]} is not in wav.scp"
    elif is_undecoded(where):
        row.problem = Broken.ENCODING, excerpt(where)
    else:
        _set_audio(row, where, locate)
        row.channel = int(fields[3]) if fields[3:] else None
        set_segment(row, fields[1], None if _TO_THE_END.fullmatch(fields[2]) else fields[2])


def _set_audio(row: RawRow, where: str, locate: Locate) -> None:
    if where.endswith("|"):
        row.problem = Broken.COMMAND, where[:-1].strip()
    elif in_archive := _IN_ARCHIVE.fullmatch(where):
        row.audio = f"{locate(in_archive[1])}:{in_archive[2]}"
    else:
        row.audio = locate(where)
