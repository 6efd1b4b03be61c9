"""Workbooks of Excel or LibreOffice. Each sheet is read as the CSV table that it would save as."""

import csv
import io
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.corpus.readers import table
from asrflow.corpus.readers.paths import locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.readers.selection import split_named
from asrflow.corpus.records import RawRow
from asrflow.io.textfile import TextFile

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    if not (sheets := corpus_sheets(reading, path)):
        raise UserError(
            f"{path} has no sheet with a column of audio files and one of text. "
            "Name them `path` and `text`, in a row above the others."
        )
    locate = locator(reading, path.parent)
    for name, text in sheets.items():
        label = Path(f"{path} [{name}]") if len(sheets) > 1 else path
        for row in table.rows_in(reading, partial(_opened, label, text), locate):
            if split_named(name):
                row.extras = {"split": name} | (row.extras or {})
            yield row


def corpus_sheets(reading: Reading, path: Path) -> dict[str, str]:
    """The visible sheets that list audio and text, as CSV with a line for each row."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    reading.watch(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                sheet.name: _as_csv(book.get_sheet_by_name(sheet.name).to_python(False))
                for sheet in book.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible
                and sheet.typ == SheetTypeEnum.WorkSheet
            }
    except CalamineError as error:
        raise UserError(
            f"{path} cannot be read as a workbook ({error}). Save it again, with no password."
        ) from error
    return {
        name: text
        for name, text in sheets.items()
        if table.find_corpus_table(reading, _opened(path, text).enter_result)
    }


def _opened(path: Path, text: str) -> "nullcontext[TextFile]":
    return nullcontext(TextFile(path, io.StringIO(text), io.BytesIO()))


def _as_csv(rows: list[list[Any]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(_cell, r) for r in rows)
    return text.getvalue()


def _cell(value: Any) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer():  # Every number in a sheet is a float.
        value = int(value)
    return " ".join(str(value).split())
