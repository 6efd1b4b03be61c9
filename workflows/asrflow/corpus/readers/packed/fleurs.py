"""FLEURS: a table with no header for each split, whose clips may still be in their archive."""

import gzip
import re
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.corpus.readers.fields import unread
from asrflow.corpus.readers.packed.tars import as_tar, members_of
from asrflow.corpus.readers.paths import Locate, locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, RawRow
from asrflow.io.records import BadRecord
from asrflow.io.records.tables import Table, table_records

# Its fifth column spells the text out, with | for a space.
ROW = re.compile(r'[^\t]*\t"?\w+\.wav"?\t[^\t]*\t[^\t]*\t[^\t|]*\|[^\t]*\t[^\t]*\t')
_COLUMNS = ("id", "file", "raw_transcription", "text", "letters", "samples", "gender")


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    name, locate = str(path), _clips(reading, path)
    with reading.open(path) as file:
        table = Table(0, "\t", _COLUMNS, has_literal_quotes='.wav"\t' not in file.head)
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


def _clips(reading: Reading, path: Path) -> Locate:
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
