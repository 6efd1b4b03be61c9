"""A run that was sent to Slurm: its folder `slurm/<digest>/`, and how it is getting on."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from asrflow.base import migrate
from asrflow.base.console import format_seconds
from asrflow.base.files import digest_json, read_json, write_json
from asrflow.base.settings import dotted_items
from asrflow.config.schema import Config, typed_config
from asrflow.pipeline.run import Run
from asrflow.pipeline.work import Work
from asrflow.slurm.client import QueueEntry

ENDED = ("finished", "failed", "stopped")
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


class Jobs(msgspec.Struct):
    """`jobs.json`: the numbers of a run's jobs."""

    prepare: str
    prepare_folder: str
    """The trials of a sweep share one preparing job, whose log is with the first of them."""
    train: str | None = None
    evaluate: str | None = None
    """The last, which also makes the artifact of an array's results."""
    array: str | None = None
    user_id: int = msgspec.field(default_factory=os.getuid)


class Outcome(msgspec.Struct, omit_defaults=True):
    """`outcome.json`: what the jobs have done so far."""

    train_key: str | None = None
    is_trained: bool = False
    built: tuple[str, ...] = ()
    state: str | None = None
    """Set once the run has finished or failed."""
    error: str = ""
    exit_status: int = 0
    failure_status: int = 1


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
        for name in ("jobs.json", "outcome.json", "share-*.json"):
            for stale in self.folder.glob(name):
                stale.unlink()
        write_json(self.folder / "config.json", queued.config.model_dump(mode="json"))
        queued.work.save(self.folder)

    def read_run(self) -> QueuedRun:
        config = typed_config(migrate.config(self._read("config.json")))
        return QueuedRun(config, Work.load(self.folder))

    def name(self) -> str:
        return self._read("config.json")["name"]

    @property
    def has_jobs(self) -> bool:
        return bool(self._read("jobs.json"))

    def write_jobs(self, jobs: Jobs) -> None:
        write_json(self.folder / "jobs.json", msgspec.to_builtins(jobs))

    def jobs(self) -> Jobs:
        stored = migrate.queued_jobs(self._read("jobs.json"), self.folder.stat().st_uid)
        return msgspec.convert(stored, Jobs)

    def record(self, run: Run | None = None, **facts: Any) -> None:
        """Change these fields of its `Outcome`, and add the stages that the run has built."""
        outcome = msgspec.structs.replace(self.outcome(), **facts)
        if run:
            outcome.built += tuple(stage for stage, got in run.results.items() if not got.reused)
        write_json(self.folder / "outcome.json", msgspec.to_builtins(outcome))

    def outcome(self) -> Outcome:
        return msgspec.convert(self._read("outcome.json"), Outcome)

    def report_share(self, index: int, done: float, seconds: float) -> None:
        write_json(self.folder / f"share-{index}.json", [done, seconds])

    def _shared_progress(self) -> str:
        """Tasks that have not begun have as much to do as the others."""
        count = self._read("config.json")["slurm"]["array"]
        if not (shares := [*map(read_json, self.folder.glob("share-*.json"))]):
            return ""
        done, seconds = map(sum, zip(*shares, strict=True))
        seconds, ended = seconds * count / len(shares), sum(d >= s - 1e-3 for d, s in shares)
        share, audio = done / (seconds or 1), format_seconds(seconds)
        return f"{share:.0%} of {audio} of audio; {ended} of {count} tasks have finished"

    def job_state(self, queue: Mapping[str, QueueEntry] | None) -> JobState:
        """`queue` is None where Slurm could not be asked."""
        jobs, outcome, folder = self.jobs(), self.outcome(), self.folder
        if jobs.array and jobs.evaluate and jobs.prepare not in (queue or ()):
            is_shared = jobs.array in (queue or ())
            job_id, doing = (jobs.array, "running") if is_shared else (jobs.evaluate, "evaluating")
        elif outcome.is_trained and jobs.evaluate:
            job_id, doing = jobs.evaluate, "evaluating"
        elif outcome.train_key and jobs.train:
            job_id, doing = jobs.train, "running"
        else:
            job_id, doing, folder = jobs.prepare, "preparing", folder.with_name(jobs.prepare_folder)
        # Preparing leads nowhere once the training job has been cancelled.
        goal = (jobs.train or job_id) if doing == "preparing" else job_id
        if outcome.state:
            state, detail = outcome.state, outcome.error
        elif queue is None:
            state, detail = "unknown", "squeue cannot be asked from here"
        elif (entry := queue.get(job_id)) and goal in queue:
            state = doing if entry.state == "running" else entry.state
            detail = "" if entry.reason == "None" else entry.reason
            detail = (job_id == jobs.array and self._shared_progress()) or detail
        else:
            state, detail = "stopped", "cancelled or killed; submit it again to carry on"
        return JobState(state, job_id, detail, folder / f"{job_id}_0_log.out", outcome.train_key)

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            if name in os.listdir(self.folder):  # listing makes NFS forget that it was absent
                return read_json(self.folder / name)
        return {}
