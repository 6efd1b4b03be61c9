"""One trial of a sweep: a folder with its frozen config and its result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from asrflow.base.console import note
from asrflow.base.files import read_json, write_json
from asrflow.config.schema import Config, typed_config
from asrflow.pipeline.requirements import unmet_requirements
from asrflow.pipeline.run import Run
from asrflow.pipeline.work import Work
from asrflow.store.artifact import Artifact, Metrics
from asrflow.store.store import Store

TRIAL_FILE = "trial.json"
RESULT_FILE = "result.json"


class _Made(msgspec.Struct):
    key: str
    reused: bool
    metrics: Metrics


class TrialResult(msgspec.Struct):
    error: str | None
    stages: dict[str, _Made]
    """Without paths, since the workspace may move."""


@dataclass(frozen=True)
class Trial:
    folder: Path
    raw_config: dict[str, Any]
    work: Work

    @classmethod
    def load(cls, folder: Path) -> "Trial":
        return cls(folder, read_json(folder / TRIAL_FILE)["config"], Work.load(folder))

    def save(self) -> None:
        write_json(
            self.folder / TRIAL_FILE, {"overrides": self.overrides, "config": self.raw_config}
        )
        self.work.save(self.folder)

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def config(self) -> Config:
        return typed_config(self.raw_config)

    @property
    def overrides(self) -> tuple[str, ...]:
        return self.work.overrides

    def succeed(self, run: Run) -> None:
        if unmet := unmet_requirements(run):
            return self.fail(" ".join(unmet))
        stages = msgspec.convert(run.as_json(), dict[str, _Made])
        write_json(self.folder / RESULT_FILE, msgspec.to_builtins(TrialResult(None, stages)))

    def fail(self, message: str) -> None:
        note(f"Trial {self.number} failed: {message}")
        write_json(self.folder / RESULT_FILE, msgspec.to_builtins(TrialResult(message, {})))

    def result(self) -> TrialResult | None:
        return read_result(self.folder)

    def artifacts(self) -> dict[str, Artifact | None]:
        """What it gave, by stage. From now on `gc` leaves these alone while we run."""
        stages = result.stages if (result := self.result()) else {}
        return {name: Store(self.config.root).find(name, made.key) for name, made in stages.items()}


def read_result(folder: Path) -> TrialResult | None:
    """None until the trial has ended."""
    path = folder / RESULT_FILE
    return msgspec.convert(read_json(path), TrialResult) if path.is_file() else None
