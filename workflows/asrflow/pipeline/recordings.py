"""The recordings that some files, folders, manifests and tables name. They need no transcripts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.corpus.audio.stream import Recording
from asrflow.corpus.readers.listing import is_listing, listed_rows
from asrflow.corpus.scan import made_audio
from asrflow.io.audio.formats import AUDIO_SUFFIXES


@dataclass(frozen=True)
class ListedRecording:
    recording: Recording
    fields: dict[str, Any] = field(default_factory=dict)
    """Its row, if it comes from a manifest or a table."""
    problem: str | None = None
    """Why it cannot be had."""


def find_recordings(paths: Sequence[Path], cache_dir: Path) -> Iterator[ListedRecording]:
    for path in paths:
        try:
            found, problem = _recordings_in(path, cache_dir), "it holds no recordings"
        except UserError as error:
            found, problem = [], str(error).rstrip(".")
        yield from found or [ListedRecording(Recording(str(path)), problem=problem)]


def _recordings_in(path: Path, cache_dir: Path) -> list[ListedRecording]:
    files = _audio_under(path) if path.is_dir() else [path]
    if is_listing(path) and not (path.is_dir() and files):
        return list(_rows_of(path, cache_dir))
    return [ListedRecording(Recording(str(file))) for file in files]


def _audio_under(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("[!.]*")
        if path.suffix.lower() in AUDIO_SUFFIXES and not path.is_dir()
    )


def _rows_of(listing: Path, cache_dir: Path) -> Iterator[ListedRecording]:
    for row in listed_rows(listing, made_audio(cache_dir)):
        if row.problem:
            yield ListedRecording(Recording(f"{row.file}, line {row.line}"), problem=row.problem)
        else:
            yield ListedRecording(
                Recording(row.audio, row.offset, row.duration, row.channel), row.fields
            )
