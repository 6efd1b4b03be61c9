"""The recordings that some files, folders, manifests and tables name. They need no transcripts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.corpus.audio.stream import Recording
from asrflow.corpus.readers.formats import READERS
from asrflow.corpus.readers.layouts import find_layout
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, Objection, RawRow
from asrflow.corpus.scan import made_audio
from asrflow.corpus.settings import Source
from asrflow.io.audio.formats import AUDIO_SUFFIXES
from asrflow.io.buckets import Unreachable
from asrflow.io.records.channels import SELECTOR

_LISTING = re.compile(
    r".*\.(?:jsonl?|ndjson|[ct]sv|txt|manifest|parquet|xlsx)(?:\.gz)?|wav\.scp", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class ListedRecording:
    """A file, or a row of any manifest or table that `merge` reads."""

    recording: Recording
    fields: dict[str, Any] = field(default_factory=dict)
    """A manifest's own record, or the row of another format under NeMo's names."""
    problem: Objection | None = None

    @property
    def why_not(self) -> str:
        """Its problem, in words."""
        return ": ".join(filter(None, self.problem or ()))


def find_recordings(paths: Sequence[Path], cache_dir: Path) -> Iterator[ListedRecording]:
    for path in paths:
        files = _audio_under(path) if path.is_dir() else [path]
        found = [ListedRecording(Recording(str(file))) for file in files]
        problem = "it holds no recordings"
        if is_listing(path) and not (path.is_dir() and files):
            try:
                found = list(listed_rows(path, cache_dir))
            except Unreachable:
                raise
            except UserError as error:
                found, problem = [], str(error).rstrip(".")
        yield from found or [ListedRecording(Recording(str(path)), problem=(problem, ""))]


def _audio_under(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("[!.]*")
        if path.suffix.lower() in AUDIO_SUFFIXES and not path.is_dir()
    )


def is_listing(path: Path) -> bool:
    """By its name alone: a manifest, a table or a Kaldi folder."""
    return (path / "wav.scp").is_file() or (path.is_file() and bool(_LISTING.fullmatch(path.name)))


def listed_rows(path: Path, cache_dir: Path) -> Iterator[ListedRecording]:
    """All rows, whatever their split."""
    reading = Reading(Source.model_validate(path), "test", made_audio(cache_dir), needs_text=False)
    layout = find_layout(reading, None)
    for part in layout.paths:
        records = reading.json_records(part) if layout.format == "nemo" else repeat((0, None))
        rows = [*READERS[layout.format](reading, part)]
        reading.mirror.refresh(row.audio for row in rows)
        for row, (_, record) in zip(rows, records, strict=False):
            if row.problem and row.problem[0] == Broken.NO_TEXT and row.audio:
                row.problem = None
            is_open = not row.problem and (row.unsure_time or row.channel_is_label)
            if is_open and reading.finds(row.audio):
                seconds, channels = reading.header_of(row.audio)
                if channels:
                    row.settle(seconds, channels)
            if row.problem:
                yield ListedRecording(Recording(f"{row.file}, line {row.line}"), {}, row.problem)
                continue
            duration = None if row.offset is None else row.duration
            fields = record if isinstance(record, dict) else _as_nemo_fields(row)
            yield ListedRecording(Recording(row.audio, row.offset, duration, row.channel), fields)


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
