"""CSV and TSV tables, whose header may stand below a title and whose quoting varies."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from statistics import mode

from asrflow.base.errors import UserError
from asrflow.io.records import TEXT_NAMES, BadRecord, Flaw, Record, keys_named, plain_name
from asrflow.io.textfile import LONGEST_LINE, TextFile, excerpt, is_undecoded

COMMENT_STARTS = ("//", "#", "```")
_MOST_COLUMNS = 4096
_DELIMITERS = "\t,;|"
LINES_ABOVE_HEADER = 30
_ROWS_COMPARED = 100
_LINES_IN_A_CELL = 20
_ESCAPED = re.compile(r'"(?:[^"]|"")*+"')
_NAMES_A_FILE = re.compile(r'\.(?:wav|flac|mp3|ogg|opus|m4a|aac|sph|mp4|webm)"?\s*$', re.IGNORECASE)

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


@dataclass(frozen=True)
class Table:
    """The shape of one table."""

    header_line: int
    """0 where it has no header, and `columns` are the caller's own."""
    delimiter: str
    columns: tuple[str, ...]
    has_literal_quotes: bool
    """Tab-separated corpora rarely escape anything: a quote there is part of the sentence."""
    usual_width: int = 0
    """The cells of a sound row, with any empty ones at its end."""
    keeps_quotes_around_commas: bool = False
    """Otherwise those are a spreadsheet's, which quotes a cell with a comma even between tabs."""

    @property
    def keys(self) -> tuple[str, ...]:
        """Those of its records."""
        return tuple(filter(None, map(excerpt, self.columns)))

    @property
    def names(self) -> set[str]:
        return set(map(plain_name, self.columns))


def find_table(file: TextFile, is_header: Callable[[tuple[str, ...]], object]) -> Table | None:
    """The table whose header is the first line with cells that `is_header` accepts."""
    lines = file.head.split("\n")
    for number, line in enumerate(lines[:LINES_ABOVE_HEADER], 1):
        for delimiter in _DELIMITERS:
            columns = [cell.strip() for cell in _parse([line.lstrip("\ufeff")], delimiter) or ()]
            while columns and not columns[-1]:
                columns.pop()
            has_another = len(columns) == 1 and any(mark in columns[0] for mark in _DELIMITERS)
            if not has_another and is_header(tuple(columns[:_MOST_COLUMNS])):
                is_literal = delimiter in "\t|" and '"' not in line
                width = _usual_width(lines[number - 1 : number + _ROWS_COMPARED], delimiter)
                return Table(number, delimiter, tuple(columns), is_literal, width)
    return None


def _usual_width(lines: list[str], delimiter: str) -> int:
    """The header's, unless no row has it: some programs end each row with a delimiter."""
    header, *rows = (len(_parse([line], delimiter) or ()) for line in lines if line.strip())
    return header if header in rows or not rows else mode(rows)


def table_records(file: TextFile, table: Table) -> Iterator[tuple[int, Record]]:
    """The rows that are not empty, by column, each with the line on which it starts."""
    names = Counter(filter(None, map(plain_name, table.columns)))
    if twice := next((name for name in names if names[name] > 1), None):
        raise UserError(
            f"{file.path}, line {table.header_line} has two columns named {twice!r}. Rename one."
        )
    if len(table.columns) > _MOST_COLUMNS:
        raise UserError(f"{file.path} has over {_MOST_COLUMNS:,} columns. Keep only those in use.")
    lines = file.lines()
    for number, title in islice(lines, table.header_line):
        if number < table.header_line and _names_a_file(title.split(table.delimiter)):
            yield number, BadRecord(Flaw.MALFORMED, f"it is above the header: {excerpt(title)}")
    columns, padding = list(map(excerpt, table.columns)), [""] * len(table.columns)
    texts = [columns.index(key) for key in keys_named(table.keys, TEXT_NAMES)]
    after_text, widest = min(texts, default=len(columns)) + 1, max(len(columns), table.usual_width)
    rows, follows_break = chain(_filled_rows(lines, table), [(0, [])]), False
    for (number, cells), (next_number, next_cells) in pairwise(rows):
        is_near = next_number == number + 1 or len(cells) < len(columns)
        breaks = len(cells) - 1 in texts and is_near and _are_one_row(cells, next_cells, table)
        # A delimiter in the text moves the later cells on, and the last of them may be empty.
        has_extra = len(cells) > widest and any(cells[after_text:])
        if is_undecoded(written := table.delimiter.join(cells)):
            yield number, BadRecord(Flaw.ENCODING, excerpt(written))
        elif has_extra or any(cells[len(columns) :]):
            detail = (
                f"{len(cells)} fields under {len(columns)} headings; "
                f"quote any text that holds {table.delimiter!r}"
            )
            yield number, BadRecord(Flaw.MALFORMED, detail)
        elif breaks or follows_break:
            other = f"line {next_number}" if breaks else "the line before"
            detail = f"its fields and those of {other} make one row; quote a text with a line break"
            yield number, BadRecord(Flaw.MALFORMED, detail)
        else:
            record = dict(zip(columns, cells + padding, strict=False))
            record.pop("", None)
            yield number, record
        follows_break = breaks


def _filled_rows(lines: Iterator[tuple[int, str]], table: Table) -> Iterator[tuple[int, list[str]]]:
    for number, cells in _split_rows(lines, table):
        cells = [cell.strip() for cell in cells]
        if any(cells) and tuple(cells[: len(table.columns)]) != table.columns:
            yield number, cells


def _are_one_row(first: list[str], second: list[str], table: Table) -> bool:
    """Rows may also be short because they leave out their empty last cells."""
    width = len(first) + len(second) - 1
    if not second or width > max(len(table.columns), table.usual_width):
        return False
    if files := _names_a_file(first) + _names_a_file(second):
        return files == 1
    return width == table.usual_width and 1 < len(first) < width and len(first) != len(second)


def unescaped(cell: str) -> str:
    """Undo CSV's quoting where doubled quotes show that it was applied."""
    if '""' in cell and _ESCAPED.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return cell


def _split_rows(lines: Iterator[tuple[int, str]], table: Table) -> Iterator[tuple[int, list[str]]]:
    """A quote that never closes costs nothing: it is taken literally, and swallows no rows."""
    delimiter, width = table.delimiter, len(table.columns)
    ahead: deque[tuple[int, str]] = deque()
    while numbered := (ahead.popleft() if ahead else next(lines, None)):
        number, line = numbered
        cells = line.rstrip("\x1a").split(delimiter)
        if len(cells) == 1 and line.startswith(COMMENT_STARTS) and not _names_a_file(cells):
            continue
        if '"' not in line:
            yield number, cells
            continue
        parsed = _parse([line], delimiter)
        if parsed is None:
            ahead.extend(islice(lines, _LINES_IN_A_CELL - len(ahead)))
            parsed = _continued(line, ahead, table)
        elif table.has_literal_quotes and len(cells) <= width:
            parsed = None if table.keeps_quotes_around_commas else list(map(_unquoted, cells))
        yield number, parsed or list(map(unescaped, cells))


def _continued(line: str, ahead: deque[tuple[int, str]], table: Table) -> list[str] | None:
    """The cells of a row that has a line break within quotes, taking its lines out of `ahead`."""
    opened = line[line.rfind(f'{table.delimiter}"') + 1 :]
    if _names_a_file(opened.split(table.delimiter)[1:]):
        return None
    lines = [line]
    for _, following in ahead:
        cells = following.split(table.delimiter)
        is_full = table.has_literal_quotes and len(cells) >= len(table.columns)
        if is_full and '"' not in cells[0]:
            return None
        if '"' not in cells[0][1:] and _names_a_file(cells):
            return None
        lines.append(following)
        if parsed := _parse(lines, table.delimiter):
            for _ in lines[1:]:
                ahead.popleft()
            return parsed
    return None


def _unquoted(cell: str) -> str:
    is_quoted = ("," in cell or ";" in cell) and _ESCAPED.fullmatch(cell)
    return cell[1:-1].replace('""', '"') if is_quoted else unescaped(cell)


def _names_a_file(cells: list[str]) -> bool:
    return any(map(_NAMES_A_FILE.search, cells))


def _parse(lines: list[str], delimiter: str) -> list[str] | None:
    ended = [f"{line}\n" for line in lines]
    try:
        return next(csv.reader(ended, delimiter=delimiter, strict=True, skipinitialspace=True))
    except csv.Error:
        return None
