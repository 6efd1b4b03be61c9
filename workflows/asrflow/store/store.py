"""Finding, building and naming the artifacts of one workspace."""

import re
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from asrflow.base.console import warn
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.files import replacing, sync_to_disk, write_json
from asrflow.base.migrate import FORMAT_VERSION
from asrflow.store import integrity, private
from asrflow.store.artifact import (
    KEY_LENGTH,
    RECORD_NAME,
    Artifact,
    DamagedArtifact,
    Job,
    Metrics,
    label_of,
)
from asrflow.store.lease import lease
from asrflow.store.provenance import describe_environment
from asrflow.store.uses import mark_in_use

BOOKKEEPING = (".checked", ".locks", ".names", private.FOLDER, ".uses")
_ANY_KEY = "[0-9a-f]" * KEY_LENGTH
_SCRATCH = re.compile(rf"\.({_ANY_KEY})\.[0-9a-f]+\.partial")


def is_key(word: str) -> bool:
    return re.fullmatch(_ANY_KEY, word) is not None


def key_of_scratch(path: Path) -> str | None:
    return found[1] if (found := _SCRATCH.fullmatch(path.name)) else None


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / "artifacts"
        self.cache_dir = root / "cache"
        self.uses_folder = self.folder / ".uses"

    def find(self, stage: str, key: str) -> Artifact | None:
        """The artifact if it exists, checked for damage and safe from `gc` while we run."""
        path = self.folder / stage / key
        if path.is_dir():
            mark_in_use(self.uses_folder, label_of(path))
        # Looking again after the mark is what `gc` counts on.
        return self._undamaged(Artifact.open(path)) if path.is_dir() else None

    def checked(self, artifact: Artifact) -> Artifact:
        """What `find` does, for an artifact that came from `artifacts` or `ancestors`."""
        if self.folder.is_dir():
            mark_in_use(self.uses_folder, artifact.label)
        return self._undamaged(artifact)

    def damage_of(self, artifact: Artifact) -> list[str]:
        """Re-hash every file, however large."""
        damage = _misplacement(artifact) or integrity.find_damage(artifact)
        if damage and self._memo(artifact).exists():
            self._memo(artifact).unlink()
        return damage

    def folders(self, stage: str = "*") -> list[Path]:
        """Those of artifacts, sound or damaged. A folder that only has such a name is not."""
        found = sorted(filter(Path.is_dir, self.folder.glob(f"{stage}/{_ANY_KEY}")))
        stages = {path.parent.name for path in found if (path / RECORD_NAME).exists()}
        return [
            path
            for path in found
            if path.parent.name in stages or self.lock_folder(path.parent.name, path.name).is_dir()
        ]

    def leftovers(self, stage: str = "*", key: str = _ANY_KEY) -> list[Path]:
        """The scratch folders of builds that are under way or were killed."""
        return sorted(filter(self._is_scratch, self.folder.glob(f"{stage}/.{key}.*.partial")))

    def new_scratch(self, stage: str, key: str) -> Path:
        """Beside the artifact's place, so that relative links stay true after a rename."""
        return self.folder / stage / f".{key}.{uuid.uuid4().hex[:8]}.partial"

    def artifacts(self, stage: str = "*") -> list[Artifact]:
        """The records of all finished artifacts, oldest first. Their files are not checked."""
        found = []
        for folder in self.folders(stage):
            try:
                found.append(Artifact.open(folder))
            except UserError as error:
                warn(str(error))
        return sorted(found, key=lambda artifact: artifact.created)

    def peek(self, stage: str, key: str) -> Artifact | None:
        """The artifact's record if it exists. Its files are not checked."""
        path = self.folder / stage / key
        return Artifact.open(path) if path.is_dir() else None

    def ancestors(self, artifact: Artifact) -> list[Artifact]:
        """The records of all that it was made from and that is still there, nearest first."""
        found = [artifact]
        for child in found:
            for wanted in child.inputs.values():
                source = self.peek(wanted.stage, wanted.key)
                if source and all(source.label != known.label for known in found):
                    found.append(source)
        return found[1:]

    def peek_input(self, artifact: Artifact, label: str) -> Artifact | None:
        """None where it has no such input, or that has been deleted."""
        made_from = artifact.inputs.get(label)
        return self.peek(made_from.stage, made_from.key) if made_from else None

    def input_of(self, artifact: Artifact, label: str) -> Artifact:
        wanted = artifact.inputs[label]
        found = self.find(wanted.stage, wanted.key)
        if found is None:
            raise UserError(
                f"{artifact.stage} {artifact.key} was made from {wanted.stage} {wanted.key}, "
                f"which is no longer in {self.folder}. Put it back, or run that stage again."
            )
        return found

    def lock_folder(self, stage: str, key: str) -> Path:
        return self.folder / ".locks" / f"{stage}-{key}"

    def lock_folders(self, stage: str) -> list[Path]:
        return list(self.folder.glob(f".locks/{stage}-*"))

    def obtain(self, job: Job, config: dict[str, Any]) -> tuple[Artifact, bool]:
        """The job's artifact, built if need be, and whether it was there already."""
        if found := self.find(job.stage, job.key):
            return found, True
        if self.root.exists() and not self.root.is_dir():
            raise UserError(f"root={self.root} is a file. Name a folder for the workspace.")
        with lease(self.lock_folder(job.stage, job.key), f"building {job.stage} {job.key}") as held:
            if found := self.find(job.stage, job.key):
                return found, True
            mark_in_use(self.uses_folder, f"{job.stage}/{job.key}")
            artifact = self._build(job, config, held)
            if job.after_publishing:
                job.after_publishing()
            return artifact, False

    def give_name(self, name: str, artifact: Artifact) -> None:
        """Point `name` at this artifact, for its stage."""
        path = self.folder / ".names" / name / artifact.stage
        if not path.is_file() or path.read_bytes() != artifact.key.encode():
            with replacing(path) as scratch:
                scratch.write_text(artifact.key)

    def drop_name(self, name: str) -> None:
        for stage in self.names()[name]:
            (self.folder / ".names" / name / stage).unlink()
        with suppress(OSError):
            (self.folder / ".names" / name).rmdir()

    def names(self) -> dict[str, dict[str, str]]:
        """For each name, the key that it points at in each stage."""
        names: dict[str, dict[str, str]] = {}
        for path in sorted((self.folder / ".names").glob("*/[!.]*")):
            if path.is_file() and path.name.isidentifier():
                key = path.read_text(errors="replace").strip()
                names.setdefault(path.parent.name, {})[path.name] = key
        return names

    def named(self) -> dict[str, list[str]]:
        """For each `stage/key` that has any, its names."""
        named: dict[str, list[str]] = {}
        for name, keys in self.names().items():
            for stage, key in keys.items():
                named.setdefault(f"{stage}/{key}", []).append(name)
        return named

    def _is_scratch(self, path: Path) -> bool:
        """Whoever makes one holds the artifact's lock, whose folder stays for good."""
        if (key := key_of_scratch(path)) is None or path.is_symlink() or not path.is_dir():
            return False
        return self.lock_folder(path.parent.name, key).is_dir() or not any(path.glob("*"))

    def _memo(self, artifact: Artifact) -> Path:
        return self.folder / ".checked" / label_of(artifact.path)

    def _undamaged(self, artifact: Artifact) -> Artifact:
        damage = _misplacement(artifact) if artifact.path.is_relative_to(self.folder) else []
        if damage := damage or integrity.find_damage_cheaply(artifact, self._memo(artifact)):
            more = f" (and {len(damage) - 1:,} more)" if damage[1:] else ""
            raise DamagedArtifact(artifact.path, damage[0] + more)
        return artifact

    def _build(self, job: Job, config: dict[str, Any], lock_held: Callable[[], bool]) -> Artifact:
        for abandoned in self.leftovers(job.stage, job.key):
            shutil.rmtree(abandoned, ignore_errors=True)
        final = self.folder / job.stage / job.key
        scratch = self.new_scratch(job.stage, job.key)
        scratch.mkdir(parents=True)
        try:
            started = time.monotonic()
            metrics = msgspec.to_builtins(job.build(scratch))
            record = _record(job, metrics, time.monotonic() - started, scratch, config)
            if job.is_shared:
                record = private.set_aside(final, record)
            write_json(scratch / RECORD_NAME, integrity.sealed(record))
            sync_to_disk(scratch)
            if not lock_held():
                raise AsrflowError(
                    f"this process stalled, and another took over {job.stage} {job.key}. "
                    "Run the command again to use its result."
                )
            scratch.rename(final)
            sync_to_disk(final.parent)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        artifact = Artifact.open(final)
        integrity.remember_sound(artifact, self._memo(artifact))
        return artifact


def _misplacement(artifact: Artifact) -> list[str]:
    is_in_place = artifact.label == label_of(artifact.path)
    return [] if is_in_place else [f"{RECORD_NAME} is that of {artifact.label}"]


def _record(
    job: Job, metrics: Metrics, seconds: float, folder: Path, config: dict[str, Any]
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "stage": job.stage,
        "stage_version": job.version,
        "key": job.key,
        "created": datetime.now(UTC).isoformat(timespec="microseconds"),
        "seconds": round(seconds, 3),
        "settings": job.settings,
        "content": job.content,
        "choices": [asdict(choice) for choice in job.choices],
        "inputs": {
            label: {"stage": source.stage, "key": source.key}
            for label, source in job.inputs.items()
        },
        "metrics": metrics,
        **integrity.describe_files(folder),
        "config": config,
        **describe_environment(),
    }
