"""What is to be built (`Job`) and what was built (`Artifact`)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.base.files import digest_json, read_json
from asrflow.base.settings import Choice

FORMAT_VERSION = 1
RECORD_NAME = "artifact.json"
KEY_LENGTH = 16

Metrics = dict[str, Any]

_FIELDS = {
    **dict.fromkeys(("stage", "key", "created"), str),
    **dict.fromkeys(("settings", "content", "inputs", "metrics", "files", "config"), dict),
}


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
class Artifact:
    """A finished folder and its `artifact.json`."""

    path: Path
    record: dict[str, Any] = field(repr=False)

    @classmethod
    def open(cls, path: Path) -> "Artifact":
        try:
            record = read_json(path / RECORD_NAME)
            if (version := record["format_version"]) > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format version {version}, and this asrflow reads up to "
                    f"{FORMAT_VERSION}. Upgrade asrflow to use it."
                )
        except FileNotFoundError as error:
            raise DamagedArtifact(path, f"{RECORD_NAME} is missing") from error
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedArtifact(path, f"{RECORD_NAME} cannot be read ({error})") from error
        for name, kind in _FIELDS.items():
            if not isinstance(record.get(name), kind):
                raise DamagedArtifact(path, f"{RECORD_NAME} has no valid {name!r}")
        return cls(path, record)

    @property
    def label(self) -> str:
        """`stage/key`, which is also a REF."""
        return f"{self.stage}/{self.key}"

    @property
    def bytes(self) -> int:
        return sum(facts["bytes"] for facts in self.record["files"].values())

    @property
    def stage(self) -> str:
        return self.record["stage"]

    @property
    def key(self) -> str:
        return self.record["key"]

    @property
    def created(self) -> str:
        """In ISO format and UTC, so that it sorts."""
        return self.record["created"]

    @property
    def metrics(self) -> Metrics:
        return self.record["metrics"]

    def digest(self, file_name: str) -> str:
        return self.record["files"][file_name]["sha256"]


@dataclass(frozen=True)
class Job:
    """One stage's work. The first four fields are all that its key depends on."""

    stage: str
    version: int
    settings: Mapping[str, Any]
    """By config path, such as `{"model": {"optim": {"lr": 0.002}}}`, with `auto` resolved."""
    content: Mapping[str, str]
    """A digest of each thing that is read, under a label that a user would recognise."""
    build: Callable[[Path], Metrics]
    """Fills the empty folder it is given, which is renamed afterwards."""
    inputs: Mapping[str, Artifact] = field(default_factory=dict)
    choices: Sequence[Choice] = ()
    after_publishing: Callable[[], None] | None = None
    """Tidies up. It is called again on reuse, since the builder may have been killed first."""

    @cached_property
    def key(self) -> str:
        return job_key(self.stage, self.version, self.settings, self.content)


def job_key(
    stage: str, version: int, settings: Mapping[str, Any], content: Mapping[str, str]
) -> str:
    return digest_json([stage, version, dict(settings), dict(content)])[:KEY_LENGTH]
