"""NeMo manifests."""

from collections.abc import Iterator
from pathlib import Path

from asrflow.corpus.readers.context import LONGEST_LINE, Reading, excerpt, is_undecoded
from asrflow.corpus.readers.fields import broken, roles_of, row_from
from asrflow.corpus.readers.json_records import json_records
from asrflow.corpus.records import Broken, RawRow


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    file, locate = str(path), reading.locator(path.parent)
    for line, record in json_records(reading, path):
        if isinstance(record, RawRow):
            yield record
            continue
        if "text" not in record and isinstance(record.get("text_filepath"), str):
            transcript = path.parent / record.pop("text_filepath")
            reading.watch(transcript)
            if not transcript.is_file():
                yield broken(file, line, Broken.NO_TEXT, f"{transcript} not found")
                continue
            with reading.open(transcript) as stream:
                record["text"] = stream.read(LONGEST_LINE)
            if is_undecoded(record["text"]):
                yield broken(file, line, Broken.ENCODING, excerpt(record["text"]))
                continue
        row = row_from(record, roles_of(tuple(record), False), file, line, locate)
        if type(record.get("channel_selector")) is int:
            row.channel = record.pop("channel_selector")
        yield row
