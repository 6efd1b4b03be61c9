"""Reading transcripts: tables, Kaldi text, sclite trn, NeMo manifests, subtitles, bare lines."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from asrflow.base.console import note
from asrflow.base.errors import UserError
from asrflow.io.records import BadRecord, Record
from asrflow.io.records.cues import is_subtitles, spoken_cues
from asrflow.io.records.json_values import is_json, json_records
from asrflow.io.records.nist import first_alternatives
from asrflow.io.records.tables import Table, find_table, table_records
from asrflow.io.textfile import TextFile, open_text, require_text
from asrflow.scoring.fields import (
    RecordReader,
    Transcript,
    is_plainly_an_id,
    names_ids,
    names_text,
)

FORMATS = ("tsv", "kaldi", "trn", "nemo", "lines")

_TRN_ID = re.compile(r"\(([^()\s]+)(?: -?\d+)?\)\s*$")
_FIRST_CSV_CELL = re.compile(r'"?([^\s",;]*)"?[,;]')
_QUOTED = re.compile(r'"[^"]*"')
_COMMENT_STARTS = ("# ", "//", ";;")
_TWO_COLUMNS = Table(0, "\t", ("id", "text"), has_literal_quotes=True)

Lines = dict[int, str]
"""By number."""
_Row = tuple[int, Record]


class _KaldiRecord(dict[str, str]):
    """Its id is merely the line's first word."""


def read_transcripts(path: Path, is_hypothesis: bool, file_format: str | None) -> list[Transcript]:
    """With no `file_format`, it is detected."""
    records = []
    with open_text(path) as file:
        is_manifest = file_format == "nemo" or (file_format in (None, "lines") and is_json(file))
        for line, record in json_records(file) if is_manifest else _text_rows(file, file_format):
            if isinstance(record, BadRecord):
                raise record.error(path, line)
            records.append((line, record))
    if not records:
        raise UserError(f"{path} is empty, or only a header. Each line needs an id and a text.")
    reader = RecordReader(path, (record for _, record in records), is_hypothesis, is_manifest)
    return [
        reader.transcript(record, line, not file_format and isinstance(record, _KaldiRecord))
        for line, record in records
    ]


def _text_rows(file: TextFile, file_format: str | None) -> Iterator[_Row]:
    if is_subtitles(file):  # As one text, since two files seldom cut it at the same places.
        text = " ".join(cue.text for cue in spoken_cues(file))
        return iter([(1, {"id": "subtitles", "text": text})])
    path, lines = file.path, dict(file.lines())
    require_text(path, 1, "\n".join(lines.values()))
    if file_format == "lines":
        return ((n, {"id": f"line {n}", "text": line}) for n, line in lines.items())
    if file_format in (None, "tsv") and (table := find_table(file, _is_header)):
        if any(lines[number].strip() for number in range(1, table.header_line)):
            note(f"{path}, line {table.header_line} is the header; what is above it is not scored.")
        return _table_rows(path, lines, table)
    lines = {
        number: line
        for number, line in lines.items()
        if line.strip().strip("\x1a") and not line.startswith(_COMMENT_STARTS)
    }
    match file_format or _guess_format(path, lines):
        case "trn":
            return (_trn_row(path, number, line) for number, line in lines.items())
        case "tsv":
            return _rows_of_two_columns(path, lines)
        case _:
            first = next(iter(lines), 0)
            if len(words := tuple(lines.get(first, "").split())) == 2 and _is_header(words):
                del lines[first]
            return (_kaldi_row(number, line) for number, line in lines.items())


def _is_header(columns: tuple[str, ...]) -> bool:
    return names_ids(columns) and names_text(columns)


def _guess_format(path: Path, lines: Lines) -> str:
    # Where a remark such as (laughs) ends the lines, it is the same on many.
    trn_ids = {found[1] for line in lines.values() if (found := _TRN_ID.search(line))}
    if len(trn_ids) > len(lines) / 2 and not all("\t" in line for line in lines.values()):
        return "trn"
    if any("\t" in line.strip() for line in lines.values()):
        return "tsv"
    first_cells = map(_FIRST_CSV_CELL.match, lines.values())
    if lines and all(cell and is_plainly_an_id(cell[1]) for cell in first_cells):
        number, line = next(iter(lines.items()))
        raise UserError(
            f"{path} looks like CSV with no header: line {number} is {line[:40]!r}. Name the "
            "columns id and text in a first line, or give --format kaldi if the ids do hold "
            "commas or semicolons."
        )
    return "kaldi"


def _trn_row(path: Path, number: int, line: str) -> _Row:
    if not (found := _TRN_ID.search(line)):
        raise UserError(
            f"{path}, line {number}: {line[-40:]!r} does not end in (id), as a line of an sclite "
            "trn file does. Mend the line, or name the format with --format."
        )
    return number, {"id": found[1], "text": first_alternatives(line[: found.start()])}


def _kaldi_row(number: int, line: str) -> _Row:
    name, *text = line.split(maxsplit=1)
    return number, _KaldiRecord(id=name, text="".join(text))


def _table_rows(path: Path, lines: Lines, table: Table) -> Iterator[_Row]:
    text = "\n".join(lines.get(number, "") for number in range(1, max(lines, default=0) + 1))
    for number, record in table_records(TextFile(path, io.StringIO(text), io.BytesIO()), table):
        if (line := lines[number]).startswith(("# ", "// ")):
            continue
        is_two_columns = table.delimiter == "\t" and len(table.columns) == 2
        if is_two_columns and number > table.header_line and "\t" not in line:
            # The tab was typed as spaces, or was trimmed away before an empty text.
            yield _kaldi_row(number, line) if len(line.split()) > 1 else (number, record)
            continue
        if isinstance(record, dict) and table.has_literal_quotes and '"' in line:
            # Normalising spares a corpus this care. Here a spreadsheet's quotes would be errors.
            quoted = set(filter(_QUOTED.fullmatch, map(str.strip, line.split(table.delimiter))))
            record = {key: cell[1:-1] if cell in quoted else cell for key, cell in record.items()}
        yield number, record


def _rows_of_two_columns(path: Path, lines: Lines) -> Iterator[_Row]:
    for place, (number, record) in enumerate(_table_rows(path, lines, _TWO_COLUMNS)):
        if isinstance(record, BadRecord) or not record["id"]:
            raise UserError(
                f"{path}, line {number}: expected id<TAB>text, found {lines[number][:60]!r}. Keep "
                "only those two columns, name the columns in a first line, or give --format "
                "kaldi if all that follows the id is text."
            )
        if not place and _is_like_a_header(record["id"], record["text"]):
            note(f"{path}, line {number} is taken for a header: {lines[number][:60]!r}")
        else:
            yield number, record


def _is_like_a_header(first: str, second: str) -> bool:
    """Such as `file<TAB>whisper` or `Segment<TAB>Transcript`, where only one name is known."""
    is_known = names_ids((first,)) or names_text((second,))
    return is_known and not any(map(str.isdigit, first)) and not is_plainly_an_id(first)
