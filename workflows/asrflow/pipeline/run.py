"""One pass through the stage graph with one config."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrflow.base.console import format_table, note, warn
from asrflow.base.files import replacing
from asrflow.config.schema import Config
from asrflow.pipeline.stages import stage_module
from asrflow.store.artifact import Artifact, Job
from asrflow.store.store import Store

LINKED_BY_NAME = {"merge": "manifests", "tokenizer": "tokenizers"}


@dataclass(frozen=True)
class StageResult:
    artifact: Artifact
    reused: bool
    seconds: float

    def as_json(self) -> dict[str, Any]:
        return {
            "key": self.artifact.key,
            "path": str(self.artifact.path),
            "reused": self.reused,
            "metrics": self.artifact.metrics,
        }


class NotBuilt(Exception):
    """A run that may not build has come to a job with no artifact."""

    def __init__(self, job: Job) -> None:
        super().__init__(f"{job.stage} {job.key}")
        self.job = job


class Run:
    """Stages ask for what they read with `need`, so the graph is the calls that they make."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.store = Store(config.root)
        self.results: dict[str, StageResult] = {}
        self.only_looking = False
        """When set, nothing is built or named, and what is missing raises `NotBuilt`."""

    @property
    def cache_dir(self) -> Path:
        """For work that outlives one artifact, such as the checks of a source's audio."""
        return self.config.root / "cache"

    def need(self, stage: str) -> Artifact:
        if stage not in self.results:
            started = time.monotonic() - self._seconds_spent()
            module = stage_module(stage)
            artifact, reused = self.obtain(module.prepare(self))
            # A stage may report on data that is not in its key, and so may have changed.
            if hasattr(module, "current"):
                artifact = module.current(self, artifact)
            seconds = time.monotonic() - self._seconds_spent() - started
            self.results[stage] = StageResult(artifact, reused, seconds)
            if not self.only_looking:
                self.give_name(artifact)
        return self.results[stage].artifact

    def obtain(self, job: Job) -> tuple[Artifact, bool]:
        if found := self.store.find(job.stage, job.key):
            if job.after_publishing and not self.only_looking:
                job.after_publishing()
            return found, True
        if self.only_looking:
            raise NotBuilt(job)
        if job.choices:
            rows = [(choice.key, choice.value, choice.reason) for choice in job.choices]
            note(format_table((f"auto, for {job.stage}", "value", "why"), rows) + "\n")
        return self.store.obtain(job, self.config.model_dump(mode="json"))

    def as_json(self) -> dict[str, Any]:
        return {stage: result.as_json() for stage, result in self.results.items()}

    def _seconds_spent(self) -> float:
        return sum(result.seconds for result in self.results.values())

    def give_name(self, artifact: Artifact) -> None:
        self.store.give_name(self.config.name, artifact)
        if artifact.stage not in LINKED_BY_NAME:
            return
        link = self.config.root / LINKED_BY_NAME[artifact.stage] / self.config.name
        target = os.path.relpath(artifact.path.resolve(), link.parent.resolve())
        if link.exists() and not link.is_symlink():
            warn(f"{link} exists and is left alone; the {artifact.stage} is in {artifact.path}.")
        elif not link.is_symlink() or os.readlink(link) != target:
            with replacing(link) as scratch:
                scratch.symlink_to(target)
