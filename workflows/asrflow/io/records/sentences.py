"""The sentences of a text file, or the transcripts of a manifest, table or subtitles."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from asrflow.base.errors import UserError
from asrflow.base.parallel import batched
from asrflow.io.records import AUDIO_NAMES, TEXT_NAMES, BadRecord, Record, keys_named, text_of
from asrflow.io.records.cues import is_subtitles, spoken_cues
from asrflow.io.records.json_values import is_json, json_records, records_in_lines, spans_lines
from asrflow.io.records.tables import Table, find_table, table_records
from asrflow.io.textfile import TextFile, excerpt, require_text

CHUNKS_PER_BLOCK = 16
_RECORDS_PER_BLOCK = 1000
_LINES_SAMPLED = 30
_TIMED_SUFFIXES = {".textgrid", ".eaf", ".stm", ".ctm", ".ass", ".ssa", ".sbv", ".ttml", ".dfxp"}
_STARTS_OBJECT = re.compile(r'[\s\ufeff]*\{\s*"')


class _TidyRow(msgspec.Struct, gc=False):
    text: str


_decode_tidy_rows = msgspec.json.Decoder(_TidyRow).decode_lines


@dataclass(frozen=True)
class Block:
    """Whole lines of a file, left unparsed where they can be, so that workers share that work."""

    path: Path
    first_line: int
    text: str
    holds: Literal["text", "json lines", "transcripts"]

    def sentences(self) -> list[str]:
        if self.holds == "json lines":
            with suppress(ValueError, RecursionError):
                if all(texts := [row.text for row in _decode_tidy_rows(self.text)]):
                    return texts
            return list(_transcripts(self.path, records_in_lines(self.lines())))
        if self.holds == "text":
            require_text(self.path, self.first_line, self.text)
        if self.holds == "transcripts" or "{" not in self.text:
            return self.text.split("\n")
        sentences: list[str] = []
        for number, line in self.lines():  # A manifest may have been appended to the text.
            is_row = _STARTS_OBJECT.match(line)
            records = records_in_lines([(number, line)])
            sentences.extend(_transcripts(self.path, records) if is_row else [line])
        return sentences

    def lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text.split("\n"), self.first_line)


def sentence_blocks(file: TextFile, is_manifest: bool = False) -> Iterator[Block]:
    """With `is_manifest`, a file that is neither JSON nor a table is an error, not plain text."""
    if is_subtitles(file):
        yield Block(file.path, 1, "\n".join(cue.text for cue in spoken_cues(file)), "transcripts")
        return
    if file.path.suffix.lower() in _TIMED_SUFFIXES:
        raise UserError(
            f"{file.path} holds times and markup beside its text. Give plain text, SRT or WebVTT, "
            "or the manifest that `asrflow merge` makes of it."
        )
    table = None if is_json(file) else _table_in(file, is_manifest)
    is_manifest = is_manifest or is_json(file)
    if table or (is_manifest and spans_lines(file)):
        records = table_records(file, table) if table else json_records(file)
        for texts in batched(_transcripts(file.path, records), _RECORDS_PER_BLOCK):
            yield Block(file.path, 1, "\n".join(texts), "transcripts")
        return
    for parts in batched(file.blocks(), CHUNKS_PER_BLOCK):
        text = "\n".join(part for _, part in parts)
        yield Block(file.path, parts[0][0], text, "json lines" if is_manifest else "text")


def _table_in(file: TextFile, is_manifest: bool) -> Table | None:
    """A line of prose can look like a header, so it takes a tab, or a file named as a table."""
    is_named = bool({".csv", ".tsv"} & {suffix.lower() for suffix in file.path.suffixes})
    table = find_table(file, lambda columns: columns[1:] and keys_named(columns, TEXT_NAMES))
    # One with no column of text is refused at its first row.
    table = table or find_table(file, lambda cells: cells[1:] and keys_named(cells, AUDIO_NAMES))
    if table and (is_manifest or is_named or table.delimiter == "\t"):
        return table
    _refuse_columns(file, "\t,;|" if is_named else "\t")
    table = find_table(file, lambda columns: is_named and keys_named(columns, TEXT_NAMES))
    return table if table and table.header_line == 1 else None


def _refuse_columns(file: TextFile, delimiters: str) -> None:
    """Read as plain text, a table would give its ids and headings as words."""
    lines = list(filter(None, map(str.strip, file.head.split("\n")[:_LINES_SAMPLED])))
    for delimiter in delimiters:
        widths = [len(next(csv.reader([line], delimiter=delimiter))) for line in lines]
        width = max(widths, key=widths.count, default=0)
        if width > 1 and widths.count(width) > max(0.7 * len(lines), 1):
            raise UserError(
                f"{file.path} is a table, and no column is named as its text; it begins "
                f"{excerpt(lines[0])!r}. Name that column `text` in a first line, or give one "
                "sentence a line in a .txt file with no tabs."
            )


def _transcripts(path: Path, records: Iterable[tuple[int, Record]]) -> Iterator[str]:
    for line, record in records:
        if isinstance(record, BadRecord):
            raise record.error(path, line)
        if (text := text_of(record)) is None:
            raise UserError(
                f"{path}, line {line}: this row has no transcript; its fields are: "
                f"{', '.join(record)[:120] or 'none'}. Give it a string under `text`, or remove it."
            )
        yield text
