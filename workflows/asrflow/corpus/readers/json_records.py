"""JSON values from a file, however they are laid out: one a line, several, or in an array."""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TextIO

import msgspec

from asrflow.base.errors import UserError
from asrflow.corpus.readers.context import (
    LONGEST_LINE,
    Reading,
    excerpt,
    is_undecoded,
    line_too_long,
)
from asrflow.corpus.readers.fields import broken
from asrflow.corpus.records import Broken, RawRow

_LENIENT = json.JSONDecoder(strict=False)
_BETWEEN_VALUES = re.compile(r"(?:[\s,\[\]\ufeff\x1a]+|(?://|#)[^\n]*)*+")
_SPANS_LINES = re.compile(r"(?:\s+|(?://|#)[^\n]*)*+(?:\[|\{\s*\n\s*\")")
_HEAD = 1 << 16

Record = dict[str, Any] | RawRow
"""An object, or the broken row that stands in for something else."""


def json_records(reading: Reading, path: Path) -> Iterator[tuple[int, Record]]:
    with reading.open(path) as file:
        if _SPANS_LINES.match(head := file.read(_HEAD)):
            yield from _stream(file, head, path)
            return
    decode, name = msgspec.json.Decoder(dict).decode, str(path)
    for number, line in reading.lines(path):
        try:
            record = decode(line)
        except (ValueError, RecursionError):
            yield from ((number, record) for record in _untidy_line(line, name, number))
        else:
            yield number, record


def first_record(reading: Reading, path: Path) -> dict[str, Any]:
    with closing(json_records(reading, path)) as records:  # type: ignore[type-var]
        return next((record for _, record in records if isinstance(record, dict)), {})


def _untidy_line(line: str, file: str, number: int) -> Iterator[Record]:
    position = 0
    while (position := _skip(line, position)) < len(line):
        try:
            value, end = _LENIENT.raw_decode(line, position)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too large").removesuffix(" at")
            yield broken(file, number, Broken.NOT_JSON, f"{cause}: {excerpt(line[position:])}")
            return
        yield _checked(value, line[position:end], file, number)
        position = end


def _stream(file: TextIO, text: str, path: Path) -> Iterator[tuple[int, Record]]:
    """Values that may span lines. A syntax error ends it: where the next row starts is unknown."""
    position, number, has_more = 0, 1, True
    while True:
        if has_more and len(text) - position <= LONGEST_LINE:
            more = file.read(2 * LONGEST_LINE)
            text, position, has_more = text[position:] + more, 0, bool(more)
            continue
        start = _skip(text, position)
        number += text.count("\n", position, start)
        if start > position:
            position = start
            continue
        if start == len(text):
            return
        try:
            value, position = _LENIENT.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause, place = getattr(error, "msg", "too large"), getattr(error, "pos", start)
            if has_more and (cause.startswith("Unterminated") or place - start > LONGEST_LINE):
                raise line_too_long(path, number, text[start:]) from error
            number += text.count("\n", start, place)
            raise UserError(
                f"{path}, line {number} is not valid JSON ({cause.removesuffix(' at')}): "
                f"{excerpt(text[place : place + 40])!r}. Mend it, or write one record a line."
            ) from error
        if position - start > LONGEST_LINE:
            raise line_too_long(path, number, text[start:])
        yield number, _checked(value, text[start:position], str(path), number)
        number += text.count("\n", start, position)


def _skip(text: str, position: int) -> int:
    return match.end() if (match := _BETWEEN_VALUES.match(text, position)) else position


def _checked(value: Any, written: str, file: str, number: int) -> Record:
    if not isinstance(value, dict):
        return broken(file, number, Broken.MALFORMED, f"not a JSON object: {excerpt(written)}")
    if is_undecoded(json.dumps(value, ensure_ascii=False) if "\\u" in written else written):
        return broken(file, number, Broken.ENCODING, excerpt(written))
    return value
