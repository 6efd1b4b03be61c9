"""Hugging Face's `audiofolder` with one `metadata` file for the folders of all its splits."""

import os
from collections.abc import Iterator
from pathlib import Path

from asrflow.corpus.readers import nemo, table
from asrflow.corpus.readers.packed import parquet
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.readers.selection import split_named
from asrflow.corpus.records import RawRow

_READERS = {
    "metadata.csv": table.read,
    "metadata.jsonl": nemo.read,
    "metadata.parquet": parquet.read,
}


def is_audiofolder(reading: Reading, path: Path) -> bool:
    """With fewer than two splits, the file is a table or a manifest like any other."""
    if path.name not in _READERS:
        return False
    if reading.source.format:
        return reading.source.format == "audiofolder"
    folders = (*path.parent.glob("*/"), *path.parent.glob("data/*/"))
    if len({split_named(folder.name) for folder in folders} - {None}) < 2:
        return False
    with reading.open(path) as file:
        return path.suffix == ".parquet" or "file_name" in file.head


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    top = os.path.join(reading.source.audio_root or path.parent, "")
    for row in _READERS.get(path.name, table.read)(reading, path):
        folders = row.audio.removeprefix(top).split("/")[:-1] if row.audio.startswith(top) else []
        if split := next(filter(split_named, folders), None):
            row.extras = {"split": split} | (row.extras or {})
        yield row
