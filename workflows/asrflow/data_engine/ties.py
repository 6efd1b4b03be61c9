"""Whether the audio of an artifact's rows is still that which they were made from."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from asrflow.base.errors import UserError
from asrflow.base.files import read_json, read_json_lines
from asrflow.corpus.audio.facts import State
from asrflow.corpus.audio.stream import Recording
from asrflow.corpus.readers.listing import ListedRecording, find_recordings, is_listing
from asrflow.corpus.records import RawRow
from asrflow.corpus.scan import Scan, check_files
from asrflow.corpus.settings import CorpusSettings
from asrflow.data_engine import corrections
from asrflow.data_engine.align.texts import Texts
from asrflow.data_engine.inputs import FindText, check_inputs, digest_inputs
from asrflow.data_engine.manifests import DIGESTS_FILE, ROWS_FILE
from asrflow.data_engine.records import REJECTED_FILE, InputAudio
from asrflow.io.audio.extent import Extent
from asrflow.store.artifact import RECORD_NAME, Artifact

_STAGES = ("align", "label", "audit")
_MISSING, _CHANGED = "is missing", "has changed since its rows were made"
_MAY_HAVE_CHANGED = "was written to after its rows were made, and it or its text has changed"
_LENGTH_TOLERANCE_SECONDS = 0.1

Listed = TypeVar("Listed", bound=ListedRecording)


def refuse_changed_source(scan: Scan, cache_dir: Path) -> None:
    """The audio is looked at where the merge finds it, which `audio_root` may change."""
    for manifest in scan.layout.paths:
        if artifact := _artifact_of(manifest):
            stated = _audio_paths(manifest)
            batches = (msgspec.json.decode(rows, type=list[RawRow]) for rows, _ in scan.batches())
            rows = (row for batch in batches for row in batch if row.file == str(manifest))
            places = {stated[row.line - 1]: row.audio for row in rows if not row.problem}
            _refuse(artifact, places, cache_dir)


def refuse_changed_rows(manifest: Path, cache_dir: Path) -> None:
    if artifact := _artifact_of(manifest):
        _refuse(artifact, {path: path for path in _audio_paths(manifest)}, cache_dir)


def changed_audio(artifact: Artifact, cache_dir: Path) -> list[str]:
    """A line for each file of its kept rows that is gone or has changed."""
    if artifact.stage not in _STAGES:
        return []
    places = {path: path for path in _audio_paths(artifact.path / ROWS_FILE)}
    return [f"{path} {fault}" for path, fault in _faults(artifact, places, cache_dir).items()]


def _artifact_of(manifest: Path) -> Artifact | None:
    """In whichever workspace, and through any link."""
    real = manifest.resolve()
    if real.name not in (ROWS_FILE, REJECTED_FILE) or not (real.parent / RECORD_NAME).is_file():
        return None
    artifact = Artifact.open(real.parent)
    return artifact if artifact.stage in _STAGES else None


def _audio_paths(manifest: Path) -> list[str]:
    return [row["audio_filepath"] for row in read_json_lines(manifest)]


def _refuse(artifact: Artifact, places: Mapping[str, str], cache_dir: Path) -> None:
    """A file that is gone is left to the reader of the rows, which rejects them."""
    faults = _faults(artifact, places, cache_dir).items()
    if changed := [f"{places[path]} {fault}" for path, fault in faults if fault != _MISSING]:
        more = f" (and {len(changed) - 1:,} more)" if changed[1:] else ""
        raise UserError(
            f"the rows of {artifact.label} no longer fit their audio: {changed[0]}{more}. "
            f"Put the audio back as it was, or make the rows again with `asrflow {artifact.stage}`."
        )


def _faults(artifact: Artifact, places: Mapping[str, str], cache_dir: Path) -> dict[str, str]:
    """By the path that rows state. `places` says where each of those files is now."""
    corpus = CorpusSettings.model_validate(artifact.config["corpus"])
    found = check_files(list(places.values()), cache_dir, corpus.worker_count)
    facts = dict(zip(places, found, strict=True))
    if DIGESTS_FILE in artifact.files:
        digests = read_json(artifact.path / DIGESTS_FILE).items()
        faults = {
            p: _CHANGED for p, then in digests if p in facts and facts[p].digest.hex() != then
        }
    else:
        finders: dict[str, FindText] = {"align": Texts(()).find, "audit": corrections.find_text}

        def check(listed: Sequence[ListedRecording]) -> list[InputAudio]:
            now = [_moved(each, places.get(path := each.recording.path, path)) for each in listed]
            return check_inputs(now, finders.get(artifact.stage, lambda _: ""), corpus, cache_dir)

        faults = dict(_faults_by_the_key(artifact, check, cache_dir))
    faults |= {path: _MISSING for path in facts if facts[path].state == State.MISSING}
    return {path: faults[path] for path in places if path in faults}


def _faults_by_the_key(
    artifact: Artifact,
    check: Callable[[Sequence[ListedRecording]], list[InputAudio]],
    cache_dir: Path,
) -> Iterator[tuple[str, str]]:
    """With no list of digests, the key's content serves. It has one for all of a PATH.

    That covers the texts too, so where it differs, the files' lengths and dates must tell.
    """
    ends: dict[str, float] = {}
    for name in (ROWS_FILE, REJECTED_FILE):
        for row in read_json_lines(artifact.path / name):
            path, end = row["audio_filepath"], row["offset"] + row["duration"]
            ends[path] = max(ends.get(path, 0), end)
    made, count = datetime.fromisoformat(artifact.created).timestamp(), 0
    for given in map(Path, filter(os.path.isabs, artifact.content)):
        listed = _as_listed(given, ends, cache_dir)
        inputs = check(listed)
        # Under the paths that they had then.
        stated = [
            now if now.converted else _moved(now, then.recording.path)
            for then, now in zip(listed, inputs, strict=True)
        ]
        if digest_inputs(stated, count) != artifact.content[str(given)]:
            for then, now in zip(stated, inputs, strict=True):
                path, is_whole = then.recording.path, now.recording.offset is None
                if not now.audio_id or path not in ends:
                    continue
                if is_whole and abs(now.seconds - ends[path]) > _LENGTH_TOLERANCE_SECONDS:
                    yield path, _CHANGED
                elif Extent.of(now.recording.path).changed > made * 1e9:
                    yield path, _MAY_HAVE_CHANGED
        count += len(listed)


def _as_listed(given: Path, files: Iterable[str], cache_dir: Path) -> list[ListedRecording]:
    """A folder as it was: files may have been added since."""
    if is_listing(given):
        return list(find_recordings([given], cache_dir))
    inside = sorted(path for path in map(Path, files) if path.is_relative_to(given))
    return [ListedRecording(Recording(str(path))) for path in inside]


def _moved(listed: Listed, path: str) -> Listed:
    return replace(listed, recording=replace(listed.recording, path=path))
