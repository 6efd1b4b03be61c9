"""Why a job's key is not that of an earlier artifact, down to the setting or the file."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from asrflow.base.files import read_json_lines
from asrflow.io.rows import SPLITS, merged_manifest, read_rows
from asrflow.store.artifact import Artifact, Job
from asrflow.store.changes import ABSENT, changes

_MOST_FILES_NAMED = 5
_SOURCE_PATHS = tuple(f"corpus.{split}" for split in SPLITS)


def reasons_against(earlier: Artifact, job: Job) -> list[str]:
    reasons = []
    if earlier.stage_version != job.version:
        reasons.append(f"version of the stage: {earlier.stage_version} -> {job.version}")
    chosen = {choice.key for choice in job.choices}
    for change in changes(earlier.settings, job.settings):
        # A source that comes or goes is named once, below, and not once for each of its fields.
        if not (change.key.startswith(_SOURCE_PATHS) and ABSENT in (change.old, change.new)):
            reasons.append(f"{change} (auto)" if change.key in chosen else str(change))
    return reasons + [change.about_content() for change in changes(earlier.content, job.content)]


def changed_rows(old: Artifact, new: Artifact) -> list[str]:
    """The audio files whose sound or transcript differs between two merges."""
    if old.key == new.key:
        return []
    before = {place: row for place, *row in _rows(old)}
    replaced: dict[str, None] = {}
    retold: dict[str, None] = {}
    for place, audio_id, text in _rows(new):
        if place in before and before[place][0] != audio_id:
            replaced[place[0]] = None
        elif place in before and before[place][1] != text:
            retold[place[0]] = None
    kinds = {"audio changed": [*replaced], "transcript changed": [*retold]}
    return [f"{what}: {_some(files)}" for what, files in kinds.items() if files]


def _some(files: list[str]) -> str:
    named, more = ", ".join(files[:_MOST_FILES_NAMED]), len(files) - _MOST_FILES_NAMED
    return f"{named} and {more:,} more" if more > 0 else named


def _rows(merge: Artifact) -> Iterator[tuple[tuple[str, float], str, str]]:
    """Where each row's audio lies in the user's own files, its digest, and its text."""
    listing = merge.path / "conversions.jsonl"
    pairs: Iterable[Any] = read_json_lines(listing) if listing.exists() else ()
    converted = dict(pairs)
    for split in SPLITS:
        for row in read_rows(merged_manifest(merge.path, split)):
            audio_id = row.fields["audio_id"]
            path, offset = row.audio_filepath, row.offset
            if audio_id in converted:
                path, rate, start, *_ = converted[audio_id]
                offset = start / rate
            yield (os.path.normpath(path), round(offset, 3)), audio_id, row.text
