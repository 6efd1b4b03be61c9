"""NeMo manifests."""

from collections.abc import Iterator
from pathlib import Path

from asrflow.base.records import BadRecord
from asrflow.base.textfile import excerpt, is_undecoded
from asrflow.corpus.readers.fields import broken, roles_of, row_from, unread
from asrflow.corpus.readers.paths import locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, RawRow


def read(reading: Reading, path: Path) -> Iterator[RawRow]:
    file, locate = str(path), locator(reading, path.parent)
    for line, record in reading.json_records(path):
        if isinstance(record, BadRecord):
            yield unread(file, line, record)
            continue
        if "text" not in record and isinstance(record.get("text_filepath"), str):
            transcript = path.parent / record.pop("text_filepath")
            reading.watch(transcript)
            if not transcript.is_file():
                yield broken(file, line, Broken.NO_TEXT, f"{transcript} not found")
                continue
            with reading.open(transcript) as stream:
                record["text"] = "\n".join(line for _, line in stream.lines())
            if is_undecoded(record["text"]):
                yield broken(file, line, Broken.ENCODING, excerpt(record["text"]))
                continue
        row = row_from(record, roles_of(tuple(record), False), file, line, locate)
        if type(record.get("channel_selector")) is int:
            row.channel = record.pop("channel_selector")
        yield row
