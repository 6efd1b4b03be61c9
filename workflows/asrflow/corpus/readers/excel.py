"""Workbooks of Excel or LibreOffice. Each sheet is read as the CSV table that it would save as."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.corpus.readers import table
from asrflow.corpus.readers.fields import roles_of
from asrflow.corpus.readers.paths import locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.readers.selection import split_named
from asrflow.corpus.records import Broken, RawRow
from asrflow.io.records.tables import LINES_ABOVE_HEADER
from asrflow.io.textfile import TextFile

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")

Cells = list[tuple[Any, str]]
"""A row's values, each with its number format, which is empty where it is not known."""


@dataclass(frozen=True)
class Sheet:
    csv: str
    unclear_texts: dict[int, str]
    """By line, the transcripts that are numbers or dates, and may be shown in another form."""


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    if not (sheets := corpus_sheets(reading, path)):
        raise UserError(
            f"{path} has no sheet with a column of audio files and one of text. "
            "Name them `path` and `text`, in a row above the others."
        )
    locate = locator(reading, path.parent)
    for name, sheet in sheets.items():
        label = Path(f"{path} [{name}]") if len(sheets) > 1 else path
        for row in table.rows_in(reading, partial(_opened, label, sheet.csv), locate):
            if split_named(name):
                row.extras = {"split": name} | (row.extras or {})
            if row.text == sheet.unclear_texts.get(row.line) and reading.needs_text:
                row.problem = Broken.MALFORMED, "its text is a number or a date; type it as text"
            yield row


def corpus_sheets(reading: Reading, path: Path) -> dict[str, Sheet]:
    """The visible sheets that list audio and text."""
    cells = _cells(path, reading.watch(path))
    sheets = {name: _sheet(reading, path, rows) for name, rows in cells.items()}
    return {name: sheet for name, sheet in sheets.items() if sheet}


@lru_cache(maxsize=1)
def _cells(path: Path, _stamp: int) -> dict[str, dict[int, Cells]]:
    """By sheet and line. A workbook is slow to read, and is asked for by each split."""
    return _with_formats(path) or _without_formats(path)


def _with_formats(path: Path) -> dict[str, dict[int, Cells]]:
    """Empty for a kind of workbook that openpyxl does not read."""
    from openpyxl import load_workbook

    with (
        suppress(Exception),
        warnings.catch_warnings(action="ignore"),
        closing(load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # Or one stray cell fills the sheet with empty ones.
        return {
            sheet.title: {
                line: [(cell.value, cell.number_format) for cell in row]
                for line, row in enumerate(sheet.rows, 1)
                if row and any(_value(cell.value) for cell in row)
            }
            for sheet in sheets
        }
    return {}


def _without_formats(path: Path) -> dict[str, dict[int, Cells]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            return {
                name: {
                    line: [(value, "") for value in row]
                    for line, row in enumerate(book.get_sheet_by_name(name).to_python(False), 1)
                }
                for name, kind, state in ((s.name, s.typ, s.visible) for s in book.sheets_metadata)
                if (kind, state) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            }
    except CalamineError as error:
        raise UserError(
            f"{path} cannot be read as a workbook ({error}). Save it again, with no password."
        ) from error


def _sheet(reading: Reading, path: Path, rows: dict[int, Cells]) -> Sheet | None:
    """Names and texts are taken as they are shown, and times with all their digits."""
    values = {line: [_value(value) for value, _ in row] for line, row in rows.items()}
    head = _as_csv(dict(islice(values.items(), LINES_ABOVE_HEADER)), 0)
    if not (found := table.find_corpus_table(reading, _opened(path, head).enter_result)):
        return None
    roles = roles_of(found.keys, True)
    unclear: dict[int, str] = {}
    for line, row in rows.items():
        for place, (column, cell) in enumerate(zip(found.columns, row, strict=False)):
            if column in (roles.audio, roles.speaker, *roles.texts):
                if (shown := _shown(*cell)) is not None:
                    values[line][place] = shown
                elif column in roles.texts:
                    unclear.setdefault(line, values[line][place])
    return Sheet(_as_csv(values, len(found.columns)), unclear)


def _opened(path: Path, text: str) -> "nullcontext[TextFile]":
    return nullcontext(TextFile(path, io.StringIO(text), io.BytesIO()))


def _as_csv(rows: dict[int, list[str]], width: int) -> str:
    writer, last = csv.writer(text := io.StringIO(), lineterminator="\n"), 0
    for line, row in rows.items():
        text.write("\n" * (line - last - 1))
        writer.writerow(row if any(row[width:]) else [*row, *[""] * width][:width])
        last = line
    return text.getvalue()


def _value(value: Any) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer():  # Every number in a sheet is a float.
        value = int(value)
    return "" if value is None else " ".join(str(value).split())


def _shown(value: Any, number_format: str) -> str | None:
    if value is None or isinstance(value, str | bool) or number_format in ("General", "@"):
        return _value(value)
    if not isinstance(value, int | float) or not (plain := _PLAIN_FORMAT.fullmatch(number_format)):
        return None
    decimals, percent = len(plain[2] or ""), plain[3]
    return f"{value:0{len(number_format)}.{decimals}{percent or 'f'}}"
