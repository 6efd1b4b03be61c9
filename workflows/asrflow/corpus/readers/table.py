"""CSV and TSV tables, whose header may stand below a title and whose quoting varies."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.corpus.readers.context import Reading, excerpt, is_undecoded
from asrflow.corpus.readers.fields import broken, plain_name, roles_of, row_from, seconds_in
from asrflow.corpus.readers.json_records import Record
from asrflow.corpus.records import Broken, RawRow

_DELIMITERS = "\t,;|"
_LINES_ABOVE_HEADER = 30
_LINES_IN_A_CELL = 20
_ESCAPED = re.compile(r'"(?:[^"]|"")*+"')
_NAMES_A_FILE = re.compile(r'\.(?:wav|flac|mp3|ogg|opus|m4a)"?\s*$', re.IGNORECASE)
_MILLISECONDS = ("start_ms", "end_ms", "offset_ms", "duration_ms")


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    columns: tuple[str, ...]
    has_literal_quotes: bool
    """Tab-separated corpora rarely escape anything: a quote there is part of the sentence."""

    @property
    def names(self) -> set[str]:
        return set(map(plain_name, self.columns))


def find_header(lines: Iterable[str]) -> Header | None:
    """The first line that names a column of text and one of audio files or ids."""
    for number, line in enumerate(islice(lines, _LINES_ABOVE_HEADER), 1):
        for delimiter in _DELIMITERS:
            columns = [cell.strip() for cell in _parse([line.lstrip("\ufeff")], delimiter) or ()]
            while columns and not columns[-1]:
                columns.pop()
            roles = roles_of(tuple(columns), True)
            has_audio = roles.audio or "id" in map(plain_name, columns)
            if has_audio and (roles.texts or "normed_text" in columns):
                is_literal = delimiter in "\t|" and '"' not in line
                return Header(number, delimiter, tuple(columns), is_literal)
    return None


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    file, locate = str(path), reading.locator(path.parent)
    for line, record in table_records(reading, path):
        if isinstance(record, RawRow):
            yield record
            continue
        yield row_from(record, roles_of(tuple(record), True), file, line, locate)


def read_common_voice(reading: Reading, path: Path) -> Iterator[RawRow]:
    file, clips = str(path), path.parent / "clips"
    reading.watch(path.parent)
    locate = reading.locator(clips if clips.is_dir() else path.parent)

    def locate_clip(stated: str) -> str:
        return locate(re.sub(r"^clips[/\\](?=.)", "", stated))

    for line, record in table_records(reading, path):
        if isinstance(record, RawRow):
            yield record
            continue
        row = row_from(record, roles_of(tuple(record), True), file, line, locate_clip)
        row.extras = {key: value for key, value in record.items() if value != ""}
        yield row


def table_records(reading: Reading, path: Path) -> Iterator[tuple[int, Record]]:
    lines = reading.lines(path)
    header = find_header(line for _, line in lines)
    if header is None:
        raise UserError(
            f"{path} has no header with a column of audio files and one of text. "
            "Name them `path` and `text`, in a line above the rows."
        )
    columns, file = _distinct(header.columns, path, header.line), str(path)
    in_milliseconds = [column for column in columns if plain_name(column) in _MILLISECONDS]
    for number, cells in _split_rows(lines, header):
        cells = [cell.strip() for cell in cells]
        if not any(cells) or tuple(cells[: len(columns)]) == header.columns:
            continue
        if is_undecoded(written := header.delimiter.join(cells)):
            yield number, broken(file, number, Broken.ENCODING, excerpt(written))
        elif any(cells[len(columns) :]):
            detail = (
                f"{len(cells)} fields under {len(columns)} headings; "
                f"quote any text that holds {header.delimiter!r}"
            )
            yield number, broken(file, number, Broken.MALFORMED, detail)
        else:
            record: dict[str, Any] = dict(zip(columns, cells + [""] * len(columns), strict=False))
            for column in in_milliseconds:
                record[plain_name(column).removesuffix("_ms")] = _seconds(record.pop(column))
            record.pop("", None)
            yield number, record


def unescaped(cell: str) -> str:
    """Undo CSV's quoting where doubled quotes show that it was applied."""
    if '""' in cell and _ESCAPED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell


def _distinct(columns: tuple[str, ...], path: Path, line: int) -> list[str]:
    names = [plain_name(column) for column in columns]
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise UserError(f"{path}, line {line} has two columns named {twice!r}. Rename one.")
    return [excerpt(column) for column in columns]


def _seconds(milliseconds: str) -> float | str | None:
    with suppress(ValueError):
        return None if (value := seconds_in(milliseconds)) is None else value / 1000
    return milliseconds


def _split_rows(
    lines: Iterator[tuple[int, str]], header: Header
) -> Iterator[tuple[int, list[str]]]:
    """A quote that never closes costs nothing: it is taken literally, and swallows no rows."""
    delimiter, width = header.delimiter, len(header.columns)
    ahead: deque[tuple[int, str]] = deque()
    while numbered := (ahead.popleft() if ahead else next(lines, None)):
        number, line = numbered
        cells = line.rstrip("\n\x1a").split(delimiter)
        if line.startswith(("// ", "# ")) or (len(cells) == 1 and line.startswith(("//", "#"))):
            continue
        if '"' not in line:
            yield number, cells
            continue
        parsed = _parse([line], delimiter)
        if parsed is None:
            ahead.extend(islice(lines, _LINES_IN_A_CELL - len(ahead)))
            parsed = _continued(line, ahead, header)
        elif header.has_literal_quotes and len(cells) <= width:
            parsed = None
        yield number, parsed or list(map(unescaped, cells))


def _continued(line: str, ahead: deque[tuple[int, str]], header: Header) -> list[str] | None:
    """The cells of a row that has a line break within quotes, taking its lines out of `ahead`."""
    lines = [line]
    for _, following in ahead:
        cells = following.split(header.delimiter)
        is_full = header.has_literal_quotes and len(cells) >= len(header.columns)
        if is_full and '"' not in cells[0]:
            return None
        if '"' not in cells[0][1:] and any(map(_NAMES_A_FILE.search, cells)):
            return None
        lines.append(following)
        if parsed := _parse(lines, header.delimiter):
            for _ in lines[1:]:
                ahead.popleft()
            return parsed
    return None


def _parse(lines: list[str], delimiter: str) -> list[str] | None:
    try:
        return next(
            csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True), None
        )
    except csv.Error:
        return None
