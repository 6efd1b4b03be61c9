"""JSON objects from a file, however they are laid out: one a line, several, or in an array."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from asrflow.base.errors import UserError
from asrflow.io.records import BadRecord, Flaw, Record
from asrflow.io.textfile import (
    CHUNK_CHARACTERS,
    LONGEST_LINE,
    TextFile,
    excerpt,
    is_undecoded,
    line_too_long,
)

_LENIENT = json.JSONDecoder(strict=False)
_COMMENT = r"(?://|#|```)[^\n]*"
_BETWEEN_VALUES = re.compile(rf"(?:[\s,\]\ufeff\x1a]+|\[(?!\s*\[\s*\[)|{_COMMENT})*+")
_COMMENTS = rf"(?:\s+|{_COMMENT})*+"
_SPANS_LINES = re.compile(_COMMENTS + r'(?:\[|\{\s*\n\s*")')
_STARTS_JSON = re.compile(_COMMENTS + r'(?:(?:\[\s*)*\{\s*"|\[\s*"[^\n]*"\s*[,\]]|\[\s*\[\s*\[)')


def is_json(file: TextFile) -> bool:
    """Stricter than a first bracket, with which a transcript may begin too."""
    return _STARTS_JSON.match(file.head) is not None


def spans_lines(file: TextFile) -> bool:
    return _SPANS_LINES.match(file.head) is not None


def json_records(file: TextFile) -> Iterator[tuple[int, Record]]:
    """Each record with the line on which it starts."""
    return _stream(file) if spans_lines(file) else records_in_lines(file.lines())


def records_in_lines(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, Record]]:
    decode = msgspec.json.Decoder(dict).decode
    for number, line in lines:
        try:
            record = decode(line)
        except (ValueError, RecursionError):
            yield from ((number, record) for record in _untidy_line(line))
        else:
            yield number, record


def _untidy_line(line: str) -> Iterator[Record]:
    position = 0
    while (position := _skip(line, position)) < len(line):
        try:
            value, end = _LENIENT.raw_decode(line, position)
        except (ValueError, RecursionError) as error:
            yield BadRecord(Flaw.NOT_JSON, f"{_cause(error)}: {excerpt(line[position:])}")
            return
        yield _checked(value, line[position:end])
        position = end


def _stream(file: TextFile) -> Iterator[tuple[int, Record]]:
    """Values that may span lines. A syntax error ends it: where the next row starts is unknown."""
    chunks, text, position, number, has_more = file.chunks(), "", 0, 1, True
    has_objects = False
    while True:
        if has_more and len(text) - position <= LONGEST_LINE:
            more = "".join(islice(chunks, 2 * LONGEST_LINE // CHUNK_CHARACTERS))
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
            cause, place = _cause(error), getattr(error, "pos", start)
            if has_more and (cause.startswith("Unterminated") or place - start > LONGEST_LINE):
                raise line_too_long(file.path, number, text[start:]) from error
            number += text.count("\n", start, place)
            raise UserError(
                f"{file.path}, line {number} is not valid JSON ({cause}): "
                f"{excerpt(text[place : place + 40])!r}. Mend it, or write one record a line."
            ) from error
        if position - start > LONGEST_LINE:
            raise line_too_long(file.path, number, text[start:])
        value = {"text": value} if isinstance(value, str) else value  # An array of sentences.
        record = _checked(value, text[start:position])
        if not isinstance(value, dict) and isinstance(record, BadRecord) and not has_objects:
            raise record.error(file.path, number)
        has_objects = True
        yield number, record
        number += text.count("\n", start, position)


def _skip(text: str, position: int) -> int:
    return match.end() if (match := _BETWEEN_VALUES.match(text, position)) else position


def _cause(error: Exception) -> str:
    return str(getattr(error, "msg", "too deep or too large")).removesuffix(" at")


def _checked(value: Any, written: str) -> Record:
    if not isinstance(value, dict):
        return BadRecord(Flaw.MALFORMED, f"not a JSON object: {excerpt(written)}")
    if is_undecoded(written):
        return BadRecord(Flaw.ENCODING, excerpt(written))
    if "\\u" in written and is_undecoded(json.dumps(value, ensure_ascii=False)):
        return BadRecord(Flaw.MALFORMED, f"an escape is half a character: {excerpt(written)}")
    return value
