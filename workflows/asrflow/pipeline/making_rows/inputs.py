"""From a stage's PATH arguments to checked audio with its text, and the digests that key it."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.base.files import digest_json
from asrflow.corpus.audio.facts import Facts
from asrflow.corpus.audio.stream import Recording
from asrflow.corpus.clips import clip_of, identify
from asrflow.corpus.records import Broken, Clip, Objection, RawRow
from asrflow.corpus.scan import check_files
from asrflow.data_engine.manifests import ROWS_FILE
from asrflow.data_engine.records import InputAudio
from asrflow.io.records import AUDIO_NAMES, TEXT_NAMES, keys_named
from asrflow.io.records.channels import CHANNEL_NAMES
from asrflow.io.records.times import time_keys
from asrflow.io.rows import merged_manifest
from asrflow.pipeline.recordings import ListedRecording, find_recordings
from asrflow.pipeline.run import Run
from asrflow.pipeline.sources import find_rows, worker_count
from asrflow.store.artifact import RECORD_NAME, Artifact

# What a merge or an earlier stage says of a row, which need not hold for the rows made from it.
_STALE_FIELDS = (
    *("audio_id", "original_filepath", "original_offset", "original_channel"),
    *("sample_rate", "sampling_rate", "score", "reason", "detail", "pred_text"),
)

FindText = Callable[[ListedRecording], str | Objection]


@dataclass
class Inputs:
    audio: list[InputAudio] = field(default_factory=list)
    content: dict[str, str] = field(default_factory=dict)
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    """Those among the paths, under labels for a job's inputs."""


def read_inputs(run: Run, stage: str, paths: Sequence[str], find_text: FindText) -> Inputs:
    """A path may also be a REF of rows; that of a merge stands for its training set."""
    if not paths:
        raise UserError(f"there is nothing to {stage}. Name audio files, folders or manifests.")
    inputs, listed = Inputs(), []
    for number, word in enumerate(paths, 1):
        label, path = f"{stage}.paths {number}", Path(word)
        if artifact := run.given.get(label) or _artifact_at(run, word):
            inputs.artifacts[label] = artifact
            path = path if path.is_file() else _manifest_of(artifact)
        found = list(find_recordings([path], run.cache_dir))
        if found[0].problem and found[0].recording.path == str(path):
            raise UserError(f"cannot {stage} {path}: {found[0].problem}.")
        listed.append((path, found))
    files = [os.path.abspath(each.recording.path) for _, found in listed for each in found]
    facts = check_files(files, run.cache_dir, worker_count(run.config.corpus))
    for path, found in listed:
        audio = list(_checked(found, facts, find_text, run.config.corpus.duration_tolerance))
        inputs.content[str(path)] = digest_json([len(inputs.audio), *map(_digest, audio)])
        inputs.audio += audio
    if all(problems := [each.problem for each in inputs.audio]):
        reason, detail = problems[0] or ("", "")
        raise UserError(
            f"cannot {stage} any of the {len(problems):,} recordings. The first is "
            f"{inputs.audio[0].place.path}: {reason} ({detail})."
        )
    return inputs


def _digest(audio: InputAudio) -> str:
    place = audio.place.path, audio.place.offset, audio.place.channel
    return digest_json([place, audio.audio_id, audio.text, audio.extras, audio.problem])


def _artifact_at(run: Run, word: str) -> Artifact | None:
    if not os.path.lexists(word):
        try:
            found = find_rows(run.store, word)
        except UserError as error:
            raise UserError(
                f"{word} does not exist, and names no artifact with rows. Check the path."
            ) from error
        return found if isinstance(found, Artifact) else None
    real = Path(word).resolve()
    for folder in (real, real.parent):
        if folder.parent.parent == run.store.folder.resolve() and (folder / RECORD_NAME).exists():
            return run.store.find(folder.parent.name, folder.name)
    return None


def _manifest_of(artifact: Artifact) -> Path:
    is_merge = artifact.stage == "merge"
    return merged_manifest(artifact.path, "train") if is_merge else artifact.path / ROWS_FILE


def _checked(
    listed: Sequence[ListedRecording], facts: Iterator[Facts], find_text: FindText, tolerance: float
) -> Iterator[InputAudio]:
    """By merge's rules, so that merge takes the rows that are made."""
    for each, known in zip(listed, facts, strict=False):
        if each.problem:
            reason, _, detail = each.problem.partition(": ")
            yield InputAudio(each.recording, problem=(reason, detail))
            continue
        place = replace(each.recording, path=os.path.abspath(each.recording.path))
        row = RawRow("", 0, place.path, "", place.duration, place.offset, channel=place.channel)
        if not isinstance(clip := clip_of(row, known, tolerance), Clip):
            yield InputAudio(place, problem=clip)
            continue
        audio = InputAudio(
            place, clip.frames / clip.rate, identify(clip, known)[0], extras=_extras(each.fields)
        )
        if "audio_id" in each.fields and (original := _original(each.fields)):
            audio = replace(audio, place=original, converted=place)
        text = find_text(each) if clip.frames else (Broken.EMPTY, place.path)
        yield replace(audio, text=text) if isinstance(text, str) else replace(audio, problem=text)


def _original(merged: dict[str, Any]) -> Recording | None:
    path, offset, channel = (merged.get(f"original_{n}") for n in ("filepath", "offset", "channel"))
    is_valid = isinstance(path, str) and isinstance(offset or 0, int | float)
    return Recording(str(path), offset, None, channel) if is_valid else None


def _extras(fields: dict[str, Any]) -> dict[str, Any]:
    keys = tuple(fields)
    own = {*keys_named(keys, (*AUDIO_NAMES, *TEXT_NAMES, *CHANNEL_NAMES)), *time_keys(keys)[:3]}
    return {key: fields[key] for key in keys if key not in own and key not in _STALE_FIELDS}
