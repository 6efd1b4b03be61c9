"""Rows from recordings and their transcript files, with splits and speakers from the folders."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from asrflow.base.errors import UserError
from asrflow.corpus.readers.fields import broken, unread
from asrflow.corpus.readers.folders import annotations, transcripts
from asrflow.corpus.readers.folders.files import FORMAT_BY_SUFFIX, File, Files
from asrflow.corpus.readers.folders.transcripts import FindRecording
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.readers.selection import split_named
from asrflow.corpus.records import Broken, Filtered, RawRow
from asrflow.io.records.cues import cues_in
from asrflow.io.textfile import excerpt, is_undecoded


def _read_subtitles(reading: Reading, path: Path, _find: FindRecording) -> Iterator[RawRow]:
    with reading.open(path) as file:
        for cue in cues_in(file):
            row = transcripts.timed_row(path, cue.line, cue.start, cue.end, cue.text, cue.speaker)
            if cue.flaw:
                row = unread(str(path), cue.line, cue.flaw)
            elif not cue.text:
                row.problem = Filtered.NO_SPEECH, ""
            elif cue.is_talked_over:
                row.problem = Filtered.TALKED_OVER, f"from {cue.start:g} to {cue.end:g} s"
            yield row


# A row's `audio` is the name of its recording, where the transcript states one.
PARSERS: dict[str, Callable[[Reading, Path, FindRecording], Iterator[RawRow]]] = {
    "clips": transcripts.read_text,
    "subtitles": _read_subtitles,
    "stm": transcripts.read_stm,
    "textgrid": annotations.read_textgrid,
    "elan": annotations.read_elan,
}
_RANKS = {suffix: rank for rank, suffix in enumerate(FORMAT_BY_SUFFIX)}
_ABOUT_THE_CORPUS = re.compile(r"readme|licen[cs]e|copying|changelog|citation", re.IGNORECASE)

SplitOf = Callable[[str], str | None]
"""The split that the name of a folder, or of an STM file, stands for."""


class _Pair(NamedTuple):
    transcript: File
    format: str
    recording: File | None
    rival: File | None = None
    """Another transcript with as good a claim, such as the subtitles in another language."""


def format_of_pairs(reading: Reading, folder: Path) -> str | None:
    """That of most of the recordings' transcripts."""
    files = Files(reading, folder)
    counts = Counter(
        pair.format
        for pair in _pairs(files, None, None)
        if pair.recording or (pair.format == "elan" and files.recordings)
    )
    has_stm = files.recordings and any(file.suffix == ".stm" for file in files.transcripts)
    return "stm" if has_stm else next((format for format, _ in counts.most_common(1)), None)


def read(format: str, reading: Reading, path: Path) -> Iterator[RawRow]:
    files = Files(reading, path)
    if path.is_dir():
        pairs = _pairs(files, format, format if format == "stm" else reading.source.format)
    else:
        pairs = [_Pair(file, format, files.recording_of(file)) for file in files.transcripts]
    split_of = _splits(pairs, reading) if path.is_dir() else lambda _name: None
    taken = _split_taken({_split_of(pair.transcript, split_of) for pair in pairs}, reading, path)
    speaker_of, used = _speakers(pairs, split_of), set()
    for pair in pairs:
        used |= {pair.transcript, pair.rival, pair.recording}
        if (split := _split_of(pair.transcript, split_of)) != taken:
            yield from _of_other_split(reading, split, pair.transcript, pair.recording)
            continue
        for row, recording in _rows(reading, files, pair):
            if pair.format == "clips":
                row.speaker = speaker_of(pair.transcript)
            used.add(recording)
            yield storable(row)
    names = {(file.place, file.stem) for file in used if file}
    # Like a manifest, a single transcript need not cover all the audio near it.
    for file in files.recordings + files.transcripts if path.is_dir() else ():
        is_audio = file.suffix not in _RANKS
        if file in used or (not is_audio and _ABOUT_THE_CORPUS.match(file.stem)):
            continue
        if (split := _split_of(file, split_of)) != taken:
            yield from _of_other_split(reading, split, file, None)
        elif is_audio and format != "stm" and (file.place, file.stem) not in names:
            problem = Broken.NO_TEXT, "no transcript file has its name"
            yield storable(RawRow(file.path, 1, file.path, problem=problem))
        else:
            yield storable(RawRow(file.path, 1, problem=(Filtered.UNUSED, "")))


def _of_other_split(
    reading: Reading, split: str | None, file: File, recording: File | None
) -> Iterator[RawRow]:
    if split not in reading.other_splits:
        problem = Filtered.OTHER_SPLIT, f"it is in the folder of {split or 'no split'}"
        yield storable(RawRow(file.path, 1, recording.path if recording else "", problem=problem))


def _rows(reading: Reading, files: Files, pair: _Pair) -> Iterator[tuple[RawRow, File | None]]:
    transcript = pair.transcript
    if pair.rival:
        detail = f"{os.path.basename(pair.rival.path)} is of the same recording; keep one"
        yield broken(transcript.path, 1, Broken.MALFORMED, detail), None
        return
    if is_undecoded(transcript.path):
        yield RawRow(transcript.path, 1), None
        return

    def find(name: str) -> str | None:
        found = files.named_by(transcript, name) if name else pair.recording
        return found.path if found else None

    rows = PARSERS[pair.format](reading, Path(transcript.path), find)
    row = None
    for row in rows:
        recording = files.named_by(transcript, row.audio) if row.audio else None
        recording = recording or (None if pair.format == "stm" else pair.recording)
        if not recording and not row.problem:
            name = excerpt(row.audio or transcript.stem)
            row.problem = Broken.MISSING, f"no recording is named {name!r}, or several are"
        row.audio = recording.path if recording else ""
        yield row, recording
    if row is None:
        yield broken(transcript.path, 1, Broken.NO_TEXT, "the file has no timed text"), None


def storable(row: RawRow) -> RawRow:
    if not is_undecoded(row.file + row.audio):
        return row
    return broken(ascii(row.file)[1:-1], 1, Broken.MALFORMED, "its name is not UTF-8; rename it")


def _pairs(files: Files, main_format: str | None, only: str | None) -> list[_Pair]:
    """One for each recording that has a transcript, and for each transcript that has none."""
    pairs: list[_Pair] = []
    claims: dict[File, list[tuple[tuple[int, bool], File]]] = defaultdict(list)
    for file in files.transcripts:
        format = FORMAT_BY_SUFFIX[file.suffix]
        if (format != only) if only else (format == "stm"):
            continue
        if format != "stm" and (recording := files.recording_of(file)):
            claims[recording].append(((_RANKS[file.suffix], file.stem != recording.stem), file))
        elif format != "clips" or (
            main_format == format and not _ABOUT_THE_CORPUS.match(file.stem)
        ):
            pairs.append(_Pair(file, format, None))
    for recording, claimed in claims.items():
        (best, file), *others = sorted(claimed)
        rival = next((other for rank, other in others if rank == best), None)
        pairs.append(_Pair(file, FORMAT_BY_SUFFIX[file.suffix], recording, rival))
    return sorted(pairs, key=lambda pair: pair.transcript.path)


def _splits(pairs: list[_Pair], reading: Reading) -> SplitOf:
    """Among the folders of other people, and with no other split, Val and Dev are people too."""
    places = {pair.transcript.place for pair in pairs}
    names = {name for place in places for name in place if split_named(name)}
    has_people = any(place and names.isdisjoint(place) for place in places)
    given = (reading.split, *reading.other_splits)
    are_people = has_people and names <= {"Val", "Dev"} and "dev" not in given
    return lambda name: None if are_people and name in names else split_named(name)


def _split_of(file: File, split_of: SplitOf) -> str | None:
    names = (*file.place, file.stem) if file.suffix == ".stm" else file.place
    return next(filter(None, map(split_of, names)), None)


def _split_taken(splits: set[str | None], reading: Reading, path: Path) -> str | None:
    """None for the files that are in no split."""
    if reading.split in splits:
        return reading.split
    if splits <= {None} or (reading.split == "train" and None in splits):
        return None
    raise UserError(
        f"corpus.{reading.split}: {path} has no {reading.split} split, only "
        f"{', '.join(sorted(filter(None, splits)))}. To use one of those, name it."
    )


def _speakers(pairs: list[_Pair], split_of: SplitOf) -> Callable[[File], str | None]:
    """The first level of folders at which clips differ, splits aside, names their speakers."""
    places = {pair.transcript.place for pair in pairs if pair.recording}
    names = {place: [name for name in place if not split_of(name)] for place in places}
    levels = zip(*names.values(), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    return lambda file: next(iter(names.get(file.place, [])[shared:]), None)
