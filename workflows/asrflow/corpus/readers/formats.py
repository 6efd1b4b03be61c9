"""The readers by format, and recognising the format of one file."""

import os
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.corpus.readers import excel, kaldi, lhotse, nemo, releases, table
from asrflow.corpus.readers.channels import Reader, counting_from_zero
from asrflow.corpus.readers.commands import with_commands_run
from asrflow.corpus.readers.folders import pairs
from asrflow.corpus.readers.folders.files import FORMAT_BY_SUFFIX
from asrflow.corpus.readers.packed import parquet
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.readers.selection import selected, split_named
from asrflow.corpus.records import RawRow
from asrflow.io.records.tables import COMMENT_STARTS

_METADATA_READERS = {
    "metadata.csv": table.read,
    "metadata.jsonl": nemo.read,
    "metadata.parquet": parquet.read,
}


def _read_audiofolder(reading: Reading, path: Path) -> Iterator[RawRow]:
    """Hugging Face's layout, with one `metadata` file for the folders of all its splits."""
    top = os.path.join(reading.source.audio_root or path.parent, "")
    for row in _METADATA_READERS.get(path.name, table.read)(reading, path):
        folders = row.audio.removeprefix(top).split("/")[:-1] if row.audio.startswith(top) else []
        if split := next(filter(split_named, folders), None):
            row.extras = {"split": split} | (row.extras or {})
        yield row


READERS: dict[str, Reader] = {
    "nemo": counting_from_zero(nemo.read),
    "commonvoice": table.read_common_voice,
    "mls": releases.read_mls,
    "voxpopuli": releases.read_voxpopuli,
    "librispeech": releases.read_librispeech,
    "ljspeech": releases.read_ljspeech,
    "kaldi": kaldi.read,
    "lhotse": lhotse.read,
    "table": counting_from_zero(table.read),
    "excel": counting_from_zero(excel.read),
    "parquet": counting_from_zero(parquet.read),
    "audiofolder": counting_from_zero(_read_audiofolder),
    "fleurs": releases.read_fleurs,
    **{format: partial(pairs.read, format) for format in pairs.PARSERS},
}
# A zip archive, and the container of .xls. Some programs give a text table such a suffix.
_WORKBOOK_STARTS = (b"PK", b"\xd0\xcf")


def read_rows(reading: Reading, format: str, paths: list[Path]) -> Iterator[RawRow]:
    row = None
    for path in paths:
        rows = selected(partial(READERS[format], reading, path), path, reading.split)
        for row in with_commands_run(reading, rows, path) if reading.runs_commands else rows:
            yield row
    # With no dev rows a set is cut, and no train rows stop the merge; a test set would just vanish.
    if row is None and reading.split == "test":
        raise UserError(f"corpus.test has no rows: {paths[0]} is empty. Name another source.")


def format_of_file(reading: Reading, path: Path) -> str | None:
    """A listing is judged by what it begins with; its name only breaks ties."""
    if format := _format_by_suffix(path):
        return format
    with reading.open(path) as file:
        content = [line.strip() for line in file.head.split("\n")]
        content = [line for line in content if line and not line.startswith(COMMENT_STARTS)]
        first = next(iter(content), "")
        is_json = first.startswith(("{", "[{")) or first == "["
        header = None if is_json else table.find_corpus_table(reading, file)
    if header:
        if table.is_common_voice(header):
            return "commonvoice"
        if {"id", "speaker_id"} <= header.names and {"raw_text", "normed_text"} & header.names:
            return "voxpopuli"
        return "table"
    if not first or first[0] in "{[" or {".json", ".jsonl"} & set(path.suffixes):
        return "lhotse" if lhotse.is_lhotse(reading.first_record(path)) else "nemo"
    if any(map(releases.FLEURS_ROW.match, content[:9])):
        return "fleurs"
    if re.match(r'"?\d+_\d+_\d+"?\s', first):
        return "mls"
    if path.name.endswith(".trans.txt") or re.match(r"\d+-\d+-\d+ [A-Z]", first):
        return "librispeech"
    return "ljspeech" if _is_ljspeech([line for line in content if line.strip("|")][:9]) else None


def is_audiofolder(reading: Reading, path: Path) -> bool:
    """With fewer than two splits, the file is a table or a manifest like any other."""
    if path.name not in _METADATA_READERS:
        return False
    if reading.source.format:
        return reading.source.format == "audiofolder"
    folders = (*path.parent.glob("*/"), *path.parent.glob("data/*/"))
    if len({split_named(folder.name) for folder in folders} - {None}) < 2:
        return False
    with reading.open(path) as file:
        return path.suffix == ".parquet" or "file_name" in file.head


def _format_by_suffix(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if suffix in excel.SUFFIXES:
        with path.open("rb") as file:
            return "excel" if file.read(2) in _WORKBOOK_STARTS else None
    format = "parquet" if suffix == ".parquet" else FORMAT_BY_SUFFIX.get(suffix)
    return None if format == "clips" else format  # A .txt file that is named is a listing.


def _is_ljspeech(lines: list[str]) -> bool:
    """A third column must repeat the second. Other lists keep a speaker in one of them."""
    rows = [[cell[:500] for cell in line.rstrip("|").split("|")] for line in lines]
    alike = sum(
        len(row) == 2
        or (len(row) == 3 and SequenceMatcher(None, row[1], row[2], False).ratio() > 0.4)
        for row in rows
    )
    return 2 * alike > len(rows)
