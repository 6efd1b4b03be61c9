"""The recordings that some files, folders and manifests name. They need no transcripts."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asrflow.base.audio.formats import AUDIO_SUFFIXES
from asrflow.base.errors import UserError
from asrflow.corpus.audio.stream import Recording
from asrflow.corpus.readers.fields import roles_of, row_from, unread
from asrflow.corpus.readers.paths import locator
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.settings import Source

_MANIFEST_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")


@dataclass(frozen=True)
class ListedRecording:
    recording: Recording
    fields: dict[str, Any] = field(default_factory=dict)
    """Its row, if it comes from a manifest."""
    problem: str | None = None
    """Why it cannot be had."""


def find_recordings(paths: Sequence[Path]) -> Iterator[ListedRecording]:
    for path in paths:
        if path.is_dir():
            found = [ListedRecording(Recording(str(file))) for file in _audio_under(path)]
        elif path.name.lower().endswith(_MANIFEST_SUFFIXES) and path.is_file():
            try:
                found = list(_rows_of(path))
            except UserError as error:
                found = [ListedRecording(Recording(str(path)), problem=str(error).rstrip("."))]
        else:
            found = [ListedRecording(Recording(str(path)))]
        yield from found or [
            ListedRecording(Recording(str(path)), problem="it holds no recordings")
        ]


def _audio_under(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("[!.]*")
        if path.suffix.lower() in AUDIO_SUFFIXES and not path.is_dir()
    )


def _rows_of(manifest: Path) -> Iterator[ListedRecording]:
    reading = Reading(
        Source.model_validate(manifest), "test", Path(), runs_commands=False, workers=1
    )
    locate = locator(reading, Path(os.path.abspath(manifest)).parent)
    for line, record in reading.json_records(manifest):
        if isinstance(record, dict):
            # Rows need no transcript here.
            filled = {**record, "text": "-"}
            row = row_from(filled, roles_of(tuple(filled), False), str(manifest), line, locate)
            if row.problem is None:
                duration = None if row.offset is None else row.duration
                yield ListedRecording(Recording(row.audio, row.offset, duration), record)
                continue
        else:
            row = unread(str(manifest), line, record)
        problem = ": ".join(row.problem or ())
        yield ListedRecording(Recording(f"{manifest}, line {line}"), problem=problem)
