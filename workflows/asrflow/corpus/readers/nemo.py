"""NeMo manifests, those of tarred sets too."""

from collections.abc import Iterator
from pathlib import Path

from asrflow.corpus.readers.fields import roles_of, row_from, unread, whole_text
from asrflow.corpus.readers.packed.tars import nemo_shards
from asrflow.corpus.readers.paths import locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, RawRow
from asrflow.io.records import BadRecord


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    """One row for each record."""
    file, locate = str(path), locator(reading, path.parent)
    in_shard = nemo_shards(reading, path, locate)
    for line, record in reading.json_records(path):
        if isinstance(record, BadRecord):
            yield unread(file, line, record)
            continue
        problem = None
        if "text" not in record and isinstance(record.get("text_filepath"), str):
            record["text"], problem = _transcript(reading, path, record.pop("text_filepath"))
        find = in_shard(shard) if type(shard := record.get("shard_id")) is int else locate
        row = row_from(record, roles_of(tuple(record), False), file, line, find)
        if problem and not row.problem:
            row.problem = problem
        yield row


def _transcript(reading: Reading, manifest: Path, name: str) -> tuple[str, tuple[str, str] | None]:
    """From beside the manifest, or else from the current folder, where NeMo looks."""
    path = next(filter(reading.finds, (manifest.parent / name, Path(name))), None)
    if path is None:
        return "", (Broken.NO_TEXT, f"{manifest.parent / name} not found")
    return whole_text(reading, path)
