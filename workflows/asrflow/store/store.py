"""Finding, building and naming the artifacts of one workspace."""

import shutil
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.base.files import digest_file, replacing, sync_to_disk, write_json
from asrflow.store.artifact import FORMAT_VERSION, KEY_LENGTH, RECORD_NAME, Artifact, Job
from asrflow.store.lease import lease
from asrflow.store.provenance import describe_environment

_ANY_KEY = "[0-9a-f]" * KEY_LENGTH


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / "artifacts"

    def find(self, stage: str, key: str) -> Artifact | None:
        path = self.folder / stage / key
        if not path.is_dir():
            return None
        return self.checked(Artifact.open(path))

    def checked(self, artifact: Artifact) -> Artifact:
        _refuse_if_files_changed(artifact)
        return artifact

    def folders(self, stage: str = "*") -> list[Path]:
        return sorted(self.folder.glob(f"{stage}/{_ANY_KEY}"))

    def ancestors(self, artifact: Artifact) -> list[Artifact]:
        """All that it was made from and that is still there, nearest first."""
        found = [artifact]
        for child in found:
            for source in child.record["inputs"].values():
                path = self.folder / source["stage"] / source["key"]
                if path.is_dir() and all(path != known.path for known in found):
                    found.append(Artifact.open(path))
        return found[1:]

    def artifacts(self, stage: str = "*") -> list[Artifact]:
        """Every finished artifact, oldest first."""
        found = map(Artifact.open, self.folder.glob(f"{stage}/{_ANY_KEY}"))
        return sorted(found, key=lambda artifact: artifact.record["created"])

    def input_of(self, artifact: Artifact, label: str) -> Artifact:
        wanted = artifact.record["inputs"][label]
        found = self.find(wanted["stage"], wanted["key"])
        if found is None:
            raise UserError(
                f"{artifact.stage} {artifact.key} was made from {wanted['stage']} {wanted['key']}, "
                f"which is no longer in {self.folder}. Put it back, or run that stage again."
            )
        return found

    def lock_folder(self, stage: str, key: str) -> Path:
        return self.folder / ".locks" / f"{stage}-{key}"

    def obtain(self, job: Job, config: dict[str, Any]) -> tuple[Artifact, bool]:
        """The job's artifact, built if need be, and whether it was there already."""
        if found := self.find(job.stage, job.key):
            return found, True
        with lease(self.lock_folder(job.stage, job.key), f"building {job.stage} {job.key}"):
            if found := self.find(job.stage, job.key):
                return found, True
            artifact = self._build(job, config)
            if job.after_publishing:
                job.after_publishing()
            return artifact, False

    def _build(self, job: Job, config: dict[str, Any]) -> Artifact:
        final = self.folder / job.stage / job.key
        for abandoned in final.parent.glob(f".{job.key}.*.partial"):
            shutil.rmtree(abandoned, ignore_errors=True)
        # Beside its final place, so that relative links stay true after the rename.
        scratch = final.with_name(f".{job.key}.{uuid.uuid4().hex[:8]}.partial")
        scratch.mkdir(parents=True)
        try:
            started = time.monotonic()
            metrics = job.build(scratch)
            record = {
                "format_version": FORMAT_VERSION,
                "stage": job.stage,
                "stage_version": job.version,
                "key": job.key,
                "created": datetime.now(UTC).isoformat(),
                "seconds": round(time.monotonic() - started, 3),
                "settings": job.settings,
                "content": job.content,
                "choices": [asdict(choice) for choice in job.choices],
                "inputs": {
                    label: {"stage": source.stage, "key": source.key}
                    for label, source in job.inputs.items()
                },
                "metrics": metrics,
                "files": dict(_seal_files(scratch)),
                "config": config,
                **describe_environment(),
            }
            write_json(scratch / RECORD_NAME, record)
            scratch.rename(final)
            sync_to_disk(final.parent)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return Artifact.open(final)

    def give_name(self, name: str, artifact: Artifact) -> None:
        """Point `name` at this artifact, for its stage."""
        path = self.folder / ".names" / name / artifact.stage
        if not path.is_file() or path.read_text() != artifact.key:
            with replacing(path) as scratch:
                scratch.write_text(artifact.key)

    def names(self) -> dict[str, dict[str, str]]:
        """For each name, the key that it points at in each stage."""
        names: dict[str, dict[str, str]] = {}
        for path in sorted((self.folder / ".names").glob("*/[!.]*")):
            names.setdefault(path.parent.name, {})[path.name] = path.read_text()
        return names


def _seal_files(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.is_symlink():
            sync_to_disk(path)
            facts = {"sha256": digest_file(path), "bytes": path.stat().st_size}
            yield path.relative_to(folder).as_posix(), facts


def _refuse_if_files_changed(artifact: Artifact) -> None:
    for name, facts in artifact.record["files"].items():
        path = artifact.path / name
        if not path.is_file() or path.stat().st_size != facts["bytes"]:
            raise UserError(
                f"{path} is missing or has changed since it was built. "
                f"Put it back, or delete {artifact.path} to have it rebuilt."
            )
