"""Reading transcripts: `id<TAB>text`, Kaldi text, sclite trn and NeMo manifests."""

import csv
import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from asrflow.base.errors import UserError

FORMATS = ("tsv", "kaldi", "trn", "nemo")

_TRN_LINE = re.compile(r"(?P<text>.*)\((?P<id>[^()\s]+)(?: -?\d+)?\)\s*")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_CSV_START = re.compile(r"\S*[,;]")
_HEADER = re.compile(
    r"(utt(erance)?[_ ]?)?id\s+(text|sentence|transcript(ion)?|ref(erence)?|hyp(othesis)?)\s*", re.I
)
_COMMENT_STARTS = ("# ", "//", ";;")

Lines = Sequence[tuple[int, str]]


@dataclass(frozen=True)
class Transcript:
    line: int
    ids: tuple[str, ...]
    """As written; as an absolute path; as a bare name; as the path of the converted audio."""
    text: str
    source: str | None = None
    speaker: str | None = None
    duration: float | None = None


def read_transcripts(path: Path, text_key: str, file_format: str | None = None) -> list[Transcript]:
    """`text_key` says which of a manifest's texts is wanted."""
    lines = _read_lines(path)
    if not lines:
        raise UserError(f"{path} is empty. It should have an id and a text on each line.")
    file_format = file_format or _guess_format(path, lines)
    if file_format == "nemo":
        return [
            _from_record(path, line, record, text_key) for line, record in _records(path, lines)
        ]
    if _HEADER.fullmatch(lines[0][1].replace('"', "")):
        lines = lines[1:]
    transcripts = []
    for number, line in lines:
        name, text = _split(line, file_format, f"{path}, line {number}")
        written, absolute, bare = _ids(name, path.parent)
        transcripts.append(Transcript(number, (written, absolute, bare, absolute), text))
    return transcripts


def _read_lines(path: Path) -> Lines:
    try:
        data = path.read_bytes()
        text = unicodedata.normalize("NFC", data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from error
    return [
        (number, line)
        for number, line in enumerate(re.split("\r\n|[\r\n]", text), start=1)
        if line.strip() and not line.startswith(_COMMENT_STARTS)
    ]


def _guess_format(path: Path, lines: Lines) -> str:
    if _JSON_START.match("".join(line for _, line in lines[:3])):
        return "nemo"
    # Where a remark such as (laughs) ends the lines, it is the same on many.
    trn_ids = {match["id"] for _, line in lines if (match := _TRN_LINE.fullmatch(line))}
    if len(trn_ids) > len(lines) / 2 and not all("\t" in line for _, line in lines):
        return "trn"
    if any("\t" in line.strip() for _, line in lines):
        return "tsv"
    if all(_CSV_START.match(line) for _, line in lines):
        raise UserError(
            f"{path} looks like CSV: line {lines[0][0]} is {lines[0][1][:40]!r}. Save it with a "
            "tab after each id, or give --format kaldi if the ids do hold commas or semicolons."
        )
    return "kaldi"


def _split(line: str, file_format: str, place: str) -> tuple[str, str]:
    if file_format == "trn":
        if not (match := _TRN_LINE.fullmatch(line)):
            raise UserError(
                f"{place}: {line[-40:]!r} does not end in (id), as a line of an sclite trn file "
                "does. Mend the line, or name the format with --format."
            )
        return match["id"], match["text"]
    by_tabs = file_format == "tsv" and "\t" in line
    name, *texts = line.rstrip().split("\t") if by_tabs else line.split(maxsplit=1)
    # Quotes are part of a text, unless a spreadsheet has put them around the id too.
    if by_tabs and name.startswith('"'):
        name, *texts = next(csv.reader([line.rstrip()], delimiter="\t"))
    if len(texts) > 1 or not name.strip():
        raise UserError(
            f"{place}: expected id<TAB>text, found {line[:60]!r}. Keep only those two columns, "
            "or give --format kaldi if all that follows the id is text."
        )
    return name.strip(), "".join(texts)


def _records(path: Path, lines: Lines) -> Iterator[tuple[int, Any]]:
    if lines[0][1].lstrip().startswith("["):
        whole = "\n" * (lines[0][0] - 1) + "\n".join(line for _, line in lines)
        yield from enumerate(_parse(path, 1, whole), start=1)
    else:
        yield from ((number, _parse(path, number, line)) for number, line in lines)


def _parse(path: Path, first_line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {first_line + error.lineno - 1}: this is not JSON ({error.msg}). "
            "A manifest has one JSON object on each line."
        ) from error


def _from_record(path: Path, line: int, record: Any, text_key: str) -> Transcript:
    fields = record if isinstance(record, dict) else {}
    # Rows whose audio was converted are known by the file that it came from.
    name = fields.get("original_filepath") or fields.get("audio_filepath") or fields.get("id")
    text = fields.get(text_key)
    if name is None or not isinstance(text, str):
        present = ", ".join(key for key, value in fields.items() if value is not None)
        raise UserError(
            f"{path}, line {line}: a row needs audio_filepath and a string under {text_key}. "
            f"This one has: {present or 'neither'}."
        )
    offset = fields.get("offset")
    written, absolute, bare = _ids(str(name), path.parent, fields.get("original_offset", offset))
    converted = _ids(str(fields.get("audio_filepath", name)), path.parent, offset)[1]
    source, speaker = fields.get("source"), fields.get("speaker")
    return Transcript(
        line,
        (written, absolute, str(fields.get("id", bare)), converted),
        unicodedata.normalize("NFC", text),
        None if source is None else str(source),
        None if speaker is None else str(speaker),
        _number(fields.get("duration")),
    )


def _ids(name: str, folder: Path, offset: Any = None) -> tuple[str, str, str]:
    segment = f"@{start:.3f}" if (start := _number(offset)) else ""
    absolute = os.path.abspath(os.path.join(folder, name))
    file = PurePosixPath(name.replace("\\", "/"))
    # In an id such as `talk.0012` the ending is no file type.
    bare = file.stem if file.suffix[1:2].isalpha() else file.name
    return name + segment, absolute + segment, bare + segment


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
