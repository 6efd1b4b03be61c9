"""What is to be built (`Job`) and what was built (`Artifact`)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from asrflow.base import migrate
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json, read_json
from asrflow.base.metrics import StageMetrics
from asrflow.base.settings import Choice
from asrflow.store import private

RECORD_NAME = "artifact.json"
KEY_LENGTH = 16

Metrics = dict[str, Any]


class DamagedArtifact(UserError):
    def __init__(self, path: Path, damage: str) -> None:
        super().__init__(path, damage)
        self.path, self.damage = path, damage

    def __str__(self) -> str:
        return (
            f"{self.path} is damaged: {self.damage}. "
            "Restore it from a copy, or move that folder away to have it rebuilt."
        )


def label_of(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name}"


@dataclass(frozen=True)
class Input:
    """An artifact that another was made from."""

    stage: str
    key: str

    @property
    def label(self) -> str:
        """`stage/key`, which is also a REF."""
        return f"{self.stage}/{self.key}"


@dataclass(frozen=True)
class StoredFile:
    sha256: str
    bytes: int


@dataclass(frozen=True)
class Hardware:
    cores: int
    gpus: list[str]
    host: str = "another machine"


@dataclass(frozen=True)
class Git:
    commit: str
    dirty: bool


@dataclass(frozen=True, repr=False)
class Artifact(Input):
    """A finished folder, and the fields of its `artifact.json`."""

    path: Path
    record: dict[str, Any]
    """All of them, as JSON values in today's format."""
    stage_version: int
    created: str
    """In ISO format and UTC, so that it sorts."""
    seconds: float
    settings: dict[str, Any]
    content: dict[str, str]
    choices: list[Choice]
    inputs: dict[str, Input]
    metrics: Metrics
    """As JSON values. The stage's own `StageMetrics` class reads them, with `of`."""
    files: dict[str, StoredFile]
    links: dict[str, str]
    config: dict[str, Any]
    packages: dict[str, str]
    git: Git | None
    hardware: Hardware

    @classmethod
    def open(cls, path: Path) -> "Artifact":
        try:
            record = read_json(path / RECORD_NAME)
            if (version := record["format_version"]) > migrate.FORMAT_VERSION:
                raise UserError(
                    f"{path} has format version {version}, and this asrflow reads up to "
                    f"{migrate.FORMAT_VERSION}. Upgrade asrflow to use it."
                )
            return cls.of_record(path, migrate.record(private.joined(path, record)))
        except FileNotFoundError as error:
            raise DamagedArtifact(path, f"{RECORD_NAME} is missing") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedArtifact(path, f"{RECORD_NAME} cannot be read ({error})") from error

    @classmethod
    def of_record(cls, path: Path, record: dict[str, Any]) -> "Artifact":
        return msgspec.convert({**record, "path": path, "record": record}, cls)

    def with_metrics(self, metrics: StageMetrics | Metrics) -> "Artifact":
        return self.of_record(self.path, self.record | {"metrics": msgspec.to_builtins(metrics)})

    @property
    def bytes(self) -> int:
        return sum(file.bytes for file in self.files.values())

    def digest(self, file_name: str) -> str:
        return self.files[file_name].sha256

    def __repr__(self) -> str:
        return f"Artifact(path={self.path!r})"


@dataclass(frozen=True)
class Job:
    """One stage's work. The first four fields are all that its key depends on."""

    stage: str
    version: int
    settings: Mapping[str, Any]
    """By config path, such as `{"model": {"optim": {"lr": 0.002}}}`, with `auto` resolved."""
    content: Mapping[str, str]
    """A digest of each thing that is read, under a label that a user would recognise."""
    build: Callable[[Path], StageMetrics | Metrics]
    """Fills the empty folder it is given, which is renamed afterwards."""
    inputs: Mapping[str, Artifact] = field(default_factory=dict)
    choices: Sequence[Choice] = ()
    after_publishing: Callable[[], None] | None = None
    """Tidies up. It is called again on reuse, since the builder may have been killed first."""
    is_shared: bool = False
    """Whether its folder is meant to be handed on, so that its record may not name this machine."""
    needs: Mapping[str, int] = field(default_factory=dict)
    """Its expected `memory_bytes` and `disk_bytes`, where the stage can tell."""

    @cached_property
    def key(self) -> str:
        return job_key(self.stage, self.version, self.settings, self.content)


def job_key(
    stage: str, version: int, settings: Mapping[str, Any], content: Mapping[str, str]
) -> str:
    return digest_json([stage, version, dict(settings), dict(content)])[:KEY_LENGTH]
