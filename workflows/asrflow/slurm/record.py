"""A run that was sent to Slurm: its folder `slurm/<digest>/`, and how it is getting on."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from asrflow.base import migrate
from asrflow.base.files import digest_json, read_json, write_json
from asrflow.base.settings import dotted_items
from asrflow.config.schema import Config, typed_config
from asrflow.pipeline.run import Run
from asrflow.pipeline.work import Work
from asrflow.slurm.client import QueueEntry

ENDED = ("finished", "failed", "stopped")
_WHILE_RUNNING = {"prepare": "preparing", "train": "running", "evaluate": "evaluating"}
DEVICE_KEYS = ("trainer.accelerator", "trainer.devices", "trainer.num_nodes")
_RESOURCE_KEYS = (*DEVICE_KEYS, "slurm.")


@dataclass(frozen=True)
class QueuedRun:
    """What a job is to do. It is frozen, so an edit to `conf/` cannot change a waiting run."""

    config: Config
    work: Work

    @property
    def trains(self) -> bool:
        return "train" in self.work.targets

    def new_run(self) -> Run:
        return self.work.new_run(self.config)

    def with_accelerator(self, accelerator: str) -> "QueuedRun":
        trainer = self.config.trainer.model_copy(update={"accelerator": accelerator})
        return replace(self, config=self.config.model_copy(update={"trainer": trainer}))


@dataclass(frozen=True)
class JobState:
    state: str
    """One of `ENDED`; `preparing`, `running` or `evaluating`; or another state of Slurm's."""
    job_id: str
    detail: str
    log: Path
    train_key: str | None


def resource_settings(config: Config) -> dict[str, Any]:
    """The settings that say where a run goes, not what it makes."""
    items = dotted_items(config.settings())
    return {key: value for key, value in items if key.startswith(_RESOURCE_KEYS)}


@dataclass(frozen=True)
class Submission:
    folder: Path

    @classmethod
    def of(cls, queued: QueuedRun) -> "Submission":
        """The same wherever the run is to go, so that no run can be in the queue twice."""
        items = dotted_items(queued.config.settings())
        settings = {key: value for key, value in items if not key.startswith(_RESOURCE_KEYS)}
        digest = digest_json([settings, queued.work.targets, queued.work.ref])
        return cls(queued.config.root / "slurm" / digest[:12])

    @classmethod
    def all_in(cls, root: Path) -> list["Submission"]:
        """Oldest first."""
        files = sorted(root.glob("slurm/*/jobs.json"), key=os.path.getmtime)
        return [cls(file.parent) for file in files]

    def write_run(self, queued: QueuedRun) -> None:
        for stale in ("jobs.json", "outcome.json"):
            (self.folder / stale).unlink(missing_ok=True)
        write_json(self.folder / "config.json", queued.config.model_dump(mode="json"))
        queued.work.save(self.folder)

    def read_run(self) -> QueuedRun:
        config = typed_config(migrate.config(self._read("config.json")))
        return QueuedRun(config, Work.load(self.folder))

    def name(self) -> str:
        return self._read("config.json")["name"]

    def write_jobs(
        self,
        prepare: str,
        train: str | None = None,
        evaluate: str | None = None,
        first: "Submission | None" = None,
    ) -> None:
        """The trials of a sweep share one preparing job, whose log is with the `first` of them."""
        jobs = {"prepare": prepare, "train": train, "evaluate": evaluate, "user_id": os.getuid()}
        write_json(
            self.folder / "jobs.json", jobs | {"prepare_folder": (first or self).folder.name}
        )

    def user_id(self) -> int:
        return self.jobs()["user_id"]

    def jobs(self) -> dict[str, Any]:
        jobs = self._read("jobs.json")
        return migrate.queued_jobs(jobs, self.folder.stat().st_uid) if jobs else {}

    def record(self, **facts: Any) -> None:
        """From inside a job: `train_key`, `is_trained`, the stages `built`, `state`, `error`."""
        write_json(self.folder / "outcome.json", self.outcome() | facts)

    def outcome(self) -> dict[str, Any]:
        return self._read("outcome.json")

    def job_state(self, queue: Mapping[str, QueueEntry] | None) -> JobState:
        """`queue` is None where Slurm could not be asked."""
        jobs, outcome = self.jobs(), self.outcome()
        part = "train" if "train_key" in outcome else "prepare"
        if outcome.get("is_trained"):
            part = "evaluate"
        job_id = jobs[part]
        # Preparing leads nowhere once the training job has been cancelled.
        goal = (jobs["train"] or job_id) if part == "prepare" else job_id
        folder = self.folder.with_name(jobs["prepare_folder"]) if part == "prepare" else self.folder
        if "state" in outcome:
            state, detail = outcome["state"], outcome.get("error", "")
        elif queue is None:
            state, detail = "unknown", "squeue cannot be asked from here"
        elif (entry := queue.get(job_id)) and goal in queue:
            state = _WHILE_RUNNING[part] if entry.state == "running" else entry.state
            detail = "" if entry.reason == "None" else entry.reason
        else:
            state, detail = "stopped", "cancelled or killed; submit it again to carry on"
        log = folder / f"{job_id}_0_log.out"
        return JobState(state, job_id, detail, log, outcome.get("train_key"))

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            if name in os.listdir(self.folder):  # listing makes NFS forget that it was absent
                return read_json(self.folder / name)
        return {}
