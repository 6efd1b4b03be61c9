"""Sealing an artifact's files and record, and telling later whether they are still the same."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from asrflow.base.console import progress
from asrflow.base.files import digest_file, digest_json, read_json, replacing, sync_to_disk
from asrflow.store.artifact import RECORD_NAME, Artifact, StoredFile

ALWAYS_HASHED_BYTES = 256 * 2**20
_SEAL = "record_sha256"


def describe_files(folder: Path) -> dict[str, Any]:
    """The `files` and `links` of a record. The files are on disk when this returns."""
    files, links = {}, {}
    for name, path in _entries(folder):
        if path.is_symlink():
            links[name] = os.readlink(path)
        else:
            sync_to_disk(path)
            files[name] = {"sha256": digest_file(path), "bytes": path.stat().st_size}
    return {"files": files, "links": links}


def sealed(record: dict[str, Any]) -> dict[str, Any]:
    """`record` with a digest of itself, taken as a reader will see it."""
    body = {field: value for field, value in record.items() if field != _SEAL}
    return {**body, _SEAL: digest_json(json.loads(json.dumps(body)))}


def find_damage(artifact: Artifact, rehash: bool = True) -> list[str]:
    """One line for each thing that is no longer as it was built."""
    if _is_seal_broken(artifact):
        return [f"{RECORD_NAME} has changed"]
    damage = [
        f"the link {name} is missing or points elsewhere"
        for name, target in artifact.links.items()
        if not (link := artifact.path / name).is_symlink() or os.readlink(link) != target
    ]
    with progress(f"Checking {artifact.label}", artifact.bytes, "bytes") as bar:
        for name, facts in artifact.files.items():
            if problem := _problem_with(artifact.path / name, facts, rehash):
                damage.append(f"{name} {problem}")
            bar.advance(facts.bytes)
    return damage


def find_damage_cheaply(artifact: Artifact, memo: Path) -> list[str]:
    """As `find_damage`, but a large artifact is hashed only if written to since its last check."""
    if artifact.bytes <= ALWAYS_HASHED_BYTES:
        return find_damage(artifact)
    with suppress(OSError):
        if memo.read_text() == _stamp(artifact):
            return find_damage(artifact, rehash=False)
    damage = find_damage(artifact)
    if not damage:
        remember_sound(artifact, memo)
    return damage


def remember_sound(artifact: Artifact, memo: Path) -> None:
    if artifact.bytes > ALWAYS_HASHED_BYTES:
        # A workspace may be read-only, which costs time and nothing else.
        with suppress(OSError), replacing(memo) as scratch:
            scratch.write_text(_stamp(artifact))


def stray_files(artifact: Artifact) -> list[str]:
    """What was put into the folder after it was built."""
    known = {RECORD_NAME, *artifact.files, *artifact.links}
    return [name for name, _ in _entries(artifact.path) if name not in known]


def changed_files(artifact: Artifact, rehash: bool) -> list[str]:
    """Those of its own files and links that are there, but not as they were built."""
    if _is_seal_broken(artifact):
        return [RECORD_NAME]
    files, links, changed = artifact.files, artifact.links, []
    for name, path in _entries(artifact.path):
        if path.is_symlink():
            if name in files or (name in links and links[name] != os.readlink(path)):
                changed.append(name)
        elif name in links or (name in files and _problem_with(path, files[name], rehash)):
            changed.append(name)
    return changed


def _is_seal_broken(artifact: Artifact) -> bool:
    record = read_json(artifact.path / RECORD_NAME)  # as it was sealed, not as it is migrated
    return _SEAL in record and sealed(record)[_SEAL] != record[_SEAL]


def _entries(folder: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.rglob("*")):
        if path.is_symlink() or path.is_file():
            yield path.relative_to(folder).as_posix(), path


def _problem_with(path: Path, facts: StoredFile, rehash: bool) -> str | None:
    try:
        if (size := path.stat().st_size) != facts.bytes:
            return f"has {size:,} bytes, not {facts.bytes:,}"
        return "has changed" if rehash and digest_file(path) != facts.sha256 else None
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def _stamp(artifact: Artifact) -> str:
    """Changes with every write: unlike the time of modification, no program can set ctime."""
    stats = [(artifact.path / name).stat() for name in artifact.files]
    return digest_json([(stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])
