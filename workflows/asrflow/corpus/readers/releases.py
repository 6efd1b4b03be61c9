"""LibriSpeech, Multilingual LibriSpeech, LJSpeech, VoxPopuli and FLEURS, as they are downloaded."""

import csv
import gzip
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import msgspec
import soundfile

from asrflow.base.errors import UserError
from asrflow.corpus.readers.fields import broken, set_segment, unread
from asrflow.corpus.readers.packed.tars import as_tar, members_of
from asrflow.corpus.readers.paths import Locate, locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.readers.table import records_of
from asrflow.corpus.records import Broken, RawRow
from asrflow.io.audio.file import AudioError
from asrflow.io.audio.formats import AUDIO_SUFFIXES, SAMPLE_RATE
from asrflow.io.audio.mono import as_pcm
from asrflow.io.records import BadRecord, plain_name
from asrflow.io.records.tables import Table, table_records, unescaped
from asrflow.io.textfile import excerpt, is_undecoded

_Spans = Annotated[list[tuple[float, float]], msgspec.Meta(min_length=1)]
_QUOTED = re.compile('"[^"]+"')
# Its fifth column spells the text out, with | for a space.
FLEURS_ROW = re.compile(r'[^\t]*\t"?\w+\.wav"?\t[^\t]*\t[^\t]*\t[^\t|]*\|[^\t]*\t[^\t]*\t')
_FLEURS_COLUMNS = ("id", "file", "raw_transcription", "text", "letters", "samples", "gender")
# These corpora have no rows of silence, so an empty text is one that is missing.
_NO_TEXT = Broken.NO_TEXT, "the text is empty"


def read_librispeech(reading: Reading, path: Path) -> Iterator[RawRow]:
    top = path if path.is_dir() else path.parent
    transcripts = [path] if path.is_file() else _walk(reading, path, (".trans.txt",))
    locate = locator(reading, top)
    for transcript in transcripts:
        folder = transcript.parent.relative_to(top).as_posix()
        for row, name in _named_lines(reading, transcript, None):
            if name:
                row.audio = locate(name if folder == "." else f"{folder}/{name}")
                row.speaker = name.partition("-")[0]
            yield row


def read_mls(reading: Reading, path: Path) -> Iterator[RawRow]:
    transcripts = path / "transcripts.txt" if path.is_dir() else path
    locate = locator(reading, transcripts.parent / "audio")
    for row, name in _named_lines(reading, transcripts, None):
        if "\t" in row.text:
            row.problem = Broken.MALFORMED, "more fields than an id and a text"
        elif name.count("_") == 2:
            speaker, book, _ = name.split("_")
            row.audio, row.speaker = locate(f"{speaker}/{book}/{name}"), speaker
        elif name:
            row.problem = Broken.MALFORMED, f"{name[:40]!r} is not speaker_book_number"
        yield row


def read_ljspeech(reading: Reading, path: Path) -> Iterator[RawRow]:
    locate = locator(reading, path.parent / "wavs", path.parent)
    for row, name in _named_lines(reading, path, "|"):
        if name:
            # The last column has numbers and abbreviations written out.
            texts = [text for text in row.text.split("|") if text.strip()] or [""]
            row.audio, row.text = locate(name.strip('"') or name), unescaped(texts[-1].strip())
            if len(texts) > 2:
                row.problem = Broken.MALFORMED, f"{len(texts) + 1} fields, where 2 or 3 belong"
        yield row


def read_voxpopuli(reading: Reading, path: Path) -> Iterator[RawRow]:
    """Either a split's table beside its clips, or the annotations of the uncut sessions."""
    file, locate_clip = str(path), _voxpopuli_clips(reading, path.parent)
    sessions = (folder / "raw_audios" / "original" for folder in path.parents[:3])
    locate_session = locator(reading, *sessions)
    for line, record in records_of(reading, path):
        if isinstance(record, BadRecord):
            yield unread(file, line, record)
            continue
        fields = {plain_name(key): value for key, value in record.items() if value != ""}
        session = fields.get("session_id")
        if "id" not in fields:
            yield broken(file, line, Broken.NO_AUDIO, "id is empty")
            continue
        # Its normalised text is what was spoken; the raw text is the edited official record.
        texts = ("normalized_text", "normed_text", "raw_text", "original_text")
        row = RawRow(file, line, text=next((fields.pop(key) for key in texts if key in fields), ""))
        if not row.text:
            row.problem = _NO_TEXT
        if session:
            row.audio = locate_session(f"{session[:4]}/{session}_original.ogg")
            set_segment(row, fields.pop("start_time", "?"), fields.pop("end_time", "?"))
            if "vad" in fields and fields.get("split") == reading.split and not row.problem:
                _cut_to_speech(reading, row, fields["vad"])
        else:
            row.audio = locate_clip(fields["id"])
        speaker = fields.pop("speaker_id", "None")
        row.speaker, row.extras = None if speaker == "None" else speaker, fields
        yield row


def _cut_to_speech(reading: Reading, row: RawRow, vad: str) -> None:
    """The published clips are a row's spans of speech, joined without the pauses between them."""
    try:
        spans = msgspec.json.decode(vad, type=_Spans)
    except ValueError:
        row.problem = Broken.BAD_TIME, f"vad is {vad!r:.40}"
        return
    set_segment(row, spans[0][0], spans[-1][1])
    has_pauses = any(end < start for (_, end), (start, _) in pairwise(spans))
    if row.problem or not (has_pauses and reading.needs_audio):
        return

    def write(path: Path) -> None:
        with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1, "PCM_16", format="WAV") as joined:
            for start, end in spans:
                for block in as_pcm(row.audio, start, max(end - start, 0), None):
                    joined.write(block)

    # Where the session cannot give the spans, the check of the unjoined row names the cause.
    with suppress(AudioError, FileNotFoundError):
        clip = reading.make([row.audio, reading.watch(row.audio), spans], write)
        row.audio, row.offset, row.duration = str(clip), None, None


def _voxpopuli_clips(reading: Reading, folder: Path) -> Locate:
    folder = reading.source.audio_root or folder

    @cache
    def by_stem() -> dict[str, str]:
        return {clip.stem: str(clip) for clip in _walk(reading, folder, AUDIO_SUFFIXES)}

    def locate(name: str) -> str:
        usual = f"{folder}/{name[:4]}/{name}.ogg"
        if os.path.isfile(usual):
            return usual
        # Hugging Face's archives unpack into numbered folders, and Windows allows no colon.
        return by_stem().get(name) or by_stem().get(name.replace(":", "_"), usual)

    return locate


def read_fleurs(reading: Reading, path: Path) -> Iterator[RawRow]:
    """A table with no header for each split, whose clips may still be in their archive."""
    name, locate = str(path), _fleurs_clips(reading, path)
    with reading.open(path) as file:
        table = Table(0, "\t", _FLEURS_COLUMNS, has_literal_quotes='.wav"\t' not in file.head)
        for line, record in table_records(file, table):
            if isinstance(record, BadRecord):
                yield unread(name, line, record)
                continue
            extras = {key: record[key] for key in ("id", "raw_transcription", "gender")}
            row = RawRow(name, line, text=record["text"], extras=extras)
            if record["file"] and row.text:
                row.audio = locate(record["file"])
            else:
                row.problem = Broken.MALFORMED, "it lacks the file's name or the transcription"
            yield row


def _fleurs_clips(reading: Reading, path: Path) -> Locate:
    split, audio = path.name.partition(".")[0], reading.source.audio_root or path.parent / "audio"
    archive, folders = audio / f"{split}.tar.gz", (audio / split, path.parent / split)
    if not reading.needs_audio or not reading.finds(archive) or any(map(reading.watch, folders)):
        return locator(reading, *folders, audio, path.parent)

    def unzip(tar: Path) -> None:
        try:
            with gzip.open(archive) as zipped, tar.open("wb") as file:
                shutil.copyfileobj(zipped, file)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"{archive} cannot be read ({error}). Download it again.") from error

    members = members_of(reading, as_tar(reading, archive, unzip))
    by_name = {name.rpartition("/")[2]: clip for name, clip in members.items()}
    return lambda name: by_name.get(name, f"{archive}/{name}")


def _named_lines(
    reading: Reading, path: Path, separator: str | None
) -> Iterator[tuple[RawRow, str]]:
    """Rows from lines of an id and a text. The id is empty where the row is broken."""
    file = str(path)
    for number, line in reading.content_lines(path, separator):
        name, *rest = line.split(separator, 1)
        if _QUOTED.fullmatch(name):  # Then a spreadsheet has quoted every cell.
            cells = next(csv.reader([line], delimiter=separator or "\t"))
            name, rest = cells[0], [(separator or "\t").join(cells[1:])]
        if is_undecoded(line):
            yield broken(file, number, Broken.ENCODING, excerpt(line)), ""
        elif not name.strip():
            if line.strip("| \t"):
                yield broken(file, number, Broken.NO_AUDIO, "the id is empty"), ""
        else:
            problem = None if "".join(rest).strip('|" ') else _NO_TEXT
            yield RawRow(file, number, text="".join(rest), problem=problem), name.strip()


def _walk(reading: Reading, top: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    for folder, names in reading.walk(top):
        yield from (Path(folder, name) for name in names if name.lower().endswith(suffixes))
