"""Corpora that are listed in a CSV or TSV table, Common Voice among them."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.corpus.readers.fields import Roles, roles_of, row_from, unread
from asrflow.corpus.readers.paths import Locate, locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, Filtered, RawRow
from asrflow.io.records import BadRecord, Record, plain_name
from asrflow.io.records.tables import COMMENT_STARTS, Table, find_table, table_records
from asrflow.io.records.times import decimal_mark_of, seconds_in, units_per_second
from asrflow.io.textfile import TextFile, excerpt

# Scripted and spontaneous speech.
_COMMON_VOICE = ({"client_id", "path", "sentence"}, {"client_id", "audio_file", "transcription"})
_NAMES_AN_ID = re.compile(r"(?:.*_)?(?:id|index|idx|no|number)")
_MOST_NUMBERS_COMPARED = 20

Open = Callable[[], AbstractContextManager[TextFile]]


def find_corpus_table(reading: Reading, file: TextFile) -> Table | None:
    table = find_table(file, _names_audio_and_text)
    if not table and not reading.needs_text:
        table = find_table(file, lambda columns: roles_of(columns, True).audio)
    return table and replace(table, keeps_quotes_around_commas=is_common_voice(table))


def is_common_voice(table: Table) -> bool:
    return any(names <= table.names for names in _COMMON_VOICE)


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    return rows_in(reading, partial(reading.open, path), locator(reading, path.parent))


def rows_in(reading: Reading, open_table: Open, locate: Locate) -> Iterator[RawRow]:
    previous = None
    for row in _rows(reading, open_table, locate):
        if previous and previous.audio == row.audio and not row.problem:
            _refuse_unread_times(previous, row)
        previous = None if row.problem else row
        yield row


def read_common_voice(reading: Reading, path: Path) -> Iterator[RawRow]:
    reading.watch(path.parent)
    folders = (path.parent / "clips", path.parent / "audios", path.parent)
    locate = locator(reading, next(filter(Path.is_dir, folders)))

    def locate_clip(stated: str) -> str:
        return locate(re.sub(r"^(?:clips|audios)[/\\](?=.)", "", stated))

    for row in _rows(reading, partial(reading.open, path), locate_clip):
        if row.extras:
            row.extras = {k: value for k, value in row.extras.items() if value or k == "split"}
        if not row.text and not row.problem:
            row.problem = Broken.NO_TEXT, "the text is empty"
        yield row


def records_of(reading: Reading, path: Path) -> Iterator[tuple[int, Record]]:
    with reading.open(path) as file:
        yield from table_records(file, _table_in(reading, file))


def _names_audio_and_text(columns: tuple[str, ...]) -> bool:
    roles = roles_of(columns, True)
    has_audio = roles.audio or "id" in map(plain_name, columns)
    return bool(has_audio and (roles.texts or "normed_text" in columns))


def _table_in(reading: Reading, file: TextFile) -> Table:
    if table := find_corpus_table(reading, file):
        return table
    raise UserError(
        f"{file.path} has no header with a column of audio files and one of text. "
        "Name them `path` and `text`, in a line above the rows."
    )


def _rows(reading: Reading, open_table: Open, locate: Locate) -> Iterator[RawRow]:
    with open_table() as file:
        name, table = str(file.path), _table_in(reading, file)
        roles = roles_of(table.keys, True)
        mark = _decimal_mark(open_table, table, roles) if roles.times.start else None
        for line, record in table_records(file, table):
            if isinstance(record, BadRecord):
                yield unread(name, line, record)
                continue
            first_cell = next(iter(record.values()))
            row = row_from(record, roles, name, line, locate, mark)
            if first_cell.startswith(COMMENT_STARTS) and not reading.finds(row.audio):
                row.problem = Filtered.COMMENT, excerpt(first_cell)
            yield row


def _decimal_mark(open_table: Open, table: Table, roles: Roles) -> str | None:
    keys = list(filter(None, roles.times[:3]))
    with open_table() as file:
        records = (record for _, record in table_records(file, table) if isinstance(record, dict))
        mark = decimal_mark_of(record[key] for record in records for key in keys)
    # Spreadsheets separate with semicolons where the comma is the decimal mark.
    in_seconds = all(units_per_second(key) == 1 for key in keys)
    return mark or (",." if table.delimiter == ";" and in_seconds else None)


def _refuse_unread_times(first: RawRow, second: RawRow) -> None:
    """Two transcripts for the same segment of a file, beside numbers that advance like times."""
    if first.text == second.text or first.channel != second.channel:
        return
    place = f"{second.file}, lines {first.line} and {second.line}"
    if first.offset != second.offset and first.duration is None and second.duration is None:
        raise UserError(
            f"{place} are segments of one file with no end. Add a column `end` or `duration`."
        )
    if first.offset is not None or second.offset is not None:
        return
    before, after = _numbers(first.extras or {}), _numbers(second.extras or {})
    rising = [key for key in before if before[key] < after.get(key, -1)][:_MOST_NUMBERS_COMPARED]
    spans = (start for start, end in permutations(rising, 2) if before[start] < before[end])
    if start := next(iter(rising) if first.duration != second.duration else spans, None):
        raise UserError(
            f"{place} give one file two transcripts, and the column {start!r} looks like a time. "
            "Name the times `start` and `end`, in seconds; if they are none, remove that column."
        )


def _numbers(fields: dict[str, Any]) -> dict[str, float]:
    numbers = {}
    for key, value in fields.items():
        with suppress(ValueError):
            seconds = seconds_in(value, decimal_mark=",.")
            if seconds is not None and not _NAMES_AN_ID.fullmatch(plain_name(key)):
                numbers[key] = seconds
    return numbers
