"""The rows of any manifest or table that `merge` reads, for work that needs no transcripts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

from asrflow.corpus.audio.check import check_file
from asrflow.corpus.readers.formats import READERS
from asrflow.corpus.readers.layouts import find_layout
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, RawRow
from asrflow.corpus.settings import Source
from asrflow.io.records.channels import SELECTOR

_LISTING = re.compile(
    r".*\.(?:jsonl?|ndjson|[ct]sv|txt|manifest|parquet|xlsx)(?:\.gz)?|wav\.scp", re.IGNORECASE
)


@dataclass(frozen=True)
class ListedRow:
    file: str
    line: int
    audio: str
    offset: float | None
    duration: float | None
    """None unless the row is a segment."""
    channel: int | None
    fields: dict[str, Any]
    """A manifest's own record, or the row of another format under NeMo's names."""
    problem: str | None


def is_listing(path: Path) -> bool:
    """By its name alone: a manifest, a table or a Kaldi folder."""
    return (path / "wav.scp").is_file() or (path.is_file() and bool(_LISTING.fullmatch(path.name)))


def listed_rows(path: Path, made_audio: Path) -> Iterator[ListedRow]:
    """All rows, whatever their split. Audio that has to be mixed first is kept in `made_audio`."""
    source = Source.model_validate(path)
    reading = Reading(source, "test", made_audio, runs_commands=False, workers=1, needs_text=False)
    layout = find_layout(reading, None)
    for part in layout.paths:
        is_manifest = layout.format == "nemo"
        records = reading.json_records(part) if is_manifest else repeat((0, None))
        for row, (_, record) in zip(READERS[layout.format](reading, part), records, strict=False):
            if row.problem and row.problem[0] == Broken.NO_TEXT and row.audio:
                row.problem = None
            is_open = not row.problem and (row.unsure_time or row.channel_is_label)
            if is_open and reading.finds(row.audio):
                facts = check_file(row.audio, decode=False)
                if facts.rate:
                    row.settle(facts.frames / facts.rate, facts.channels)
            duration = None if row.offset is None else row.duration
            fields = record if isinstance(record, dict) else _as_nemo_fields(row)
            problem = ": ".join(row.problem) if row.problem else None
            yield ListedRow(
                row.file, row.line, row.audio, row.offset, duration, row.channel, fields, problem
            )


def _as_nemo_fields(row: RawRow) -> dict[str, Any]:
    known = {
        "audio_filepath": row.audio,
        "offset": row.offset,
        "duration": row.duration,
        SELECTOR: row.channel,
        "text": row.text or None,
        "speaker": row.speaker,
    }
    stated = {key: value for key, value in known.items() if value is not None}
    return stated | {key: value for key, value in (row.extras or {}).items() if key not in known}
