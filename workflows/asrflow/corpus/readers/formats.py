"""Recognising what a path holds."""

from collections.abc import Iterator
from pathlib import Path

from asrflow.corpus.readers import nemo
from asrflow.corpus.readers.context import Reading
from asrflow.corpus.records import RawRow


def recognise(reading: Reading) -> tuple[str, list[Path]]:
    return "nemo", [reading.source.path]


def read_rows(reading: Reading, format: str, paths: list[Path]) -> Iterator[RawRow]:
    for path in paths:
        yield from nemo.read(reading, path)
