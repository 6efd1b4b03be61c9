"""Corpora that are listed in a CSV or TSV table, Common Voice among them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.base.records import BadRecord, Record, plain_name
from asrflow.base.records.tables import find_table, table_records
from asrflow.corpus.readers.fields import roles_of, row_from, seconds_in, unread
from asrflow.corpus.readers.paths import locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import RawRow

_MILLISECONDS = ("start_ms", "end_ms", "offset_ms", "duration_ms")


def is_header(columns: tuple[str, ...]) -> bool:
    """Whether they name a column of text and one of audio files or ids."""
    roles = roles_of(columns, True)
    has_audio = roles.audio or "id" in map(plain_name, columns)
    return bool(has_audio and (roles.texts or "normed_text" in columns))


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    file, locate = str(path), locator(reading, path.parent)
    for line, record in records_of(reading, path):
        if isinstance(record, BadRecord):
            yield unread(file, line, record)
            continue
        yield row_from(record, roles_of(tuple(record), True), file, line, locate)


def read_common_voice(reading: Reading, path: Path) -> Iterator[RawRow]:
    file, clips = str(path), path.parent / "clips"
    reading.watch(path.parent)
    locate = locator(reading, clips if clips.is_dir() else path.parent)

    def locate_clip(stated: str) -> str:
        return locate(re.sub(r"^clips[/\\](?=.)", "", stated))

    for line, record in records_of(reading, path):
        if isinstance(record, BadRecord):
            yield unread(file, line, record)
            continue
        row = row_from(record, roles_of(tuple(record), True), file, line, locate_clip)
        row.extras = {key: value for key, value in record.items() if value != ""}
        yield row


def records_of(reading: Reading, path: Path) -> Iterator[tuple[int, Record]]:
    with reading.open(path) as file:
        if not (table := find_table(file, is_header)):
            raise UserError(
                f"{path} has no header with a column of audio files and one of text. "
                "Name them `path` and `text`, in a line above the rows."
            )
        in_milliseconds = [name for name in table.columns if plain_name(name) in _MILLISECONDS]
        for line, record in table_records(file, table):
            if isinstance(record, dict):
                for column in in_milliseconds:
                    record[plain_name(column).removesuffix("_ms")] = _seconds(record.pop(column))
            yield line, record


def _seconds(milliseconds: str) -> float | str | None:
    with suppress(ValueError):
        return None if (value := seconds_in(milliseconds)) is None else value / 1000
    return milliseconds
