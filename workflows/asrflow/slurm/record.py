"""A run that was sent to Slurm: its folder `slurm/<digest>/`, and how it is getting on."""

import os
import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrflow.base.files import digest_json, read_json, write_json
from asrflow.config.schema import Config, dotted_items, typed_config
from asrflow.pipeline.run import Run
from asrflow.pipeline.work import Work
from asrflow.slurm.client import QueueEntry

ENDED = ("finished", "failed", "stopped")
_RESOURCE_KEYS = ("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "slurm.")


@dataclass(frozen=True)
class Order:
    """What a job is to do. It is frozen, so an edit to `conf/` cannot change a waiting run."""

    config: Config
    work: Work
    overrides: Sequence[str] = ()

    @property
    def trains(self) -> bool:
        return "train" in self.work.targets

    def new_run(self) -> Run:
        return self.work.make_run(self.config, list(self.overrides))


@dataclass(frozen=True)
class Standing:
    state: str
    """One of `ENDED`; or `preparing`, `pending`, `running` or another state of Slurm's."""
    job_id: str
    detail: str
    log: Path
    train_key: str | None


def resource_settings(config: Config) -> dict[str, Any]:
    """The settings that say where a run goes, not what it makes."""
    items = dotted_items(config.model_dump(mode="json"))
    return {key: value for key, value in items if key.startswith(_RESOURCE_KEYS)}


@dataclass(frozen=True)
class Submission:
    folder: Path

    @classmethod
    def of(cls, order: Order) -> "Submission":
        """The same wherever the run is to go, so that no run can be in the queue twice."""
        items = dotted_items(order.config.model_dump(mode="json"))
        settings = {key: value for key, value in items if not key.startswith(_RESOURCE_KEYS)}
        pinned = getattr(order.work.make_run, "args", ())
        digest = digest_json([settings, order.work.targets, repr(pinned)])
        return cls(order.config.root / "slurm" / digest[:12])

    @classmethod
    def all_in(cls, root: Path) -> list["Submission"]:
        """Oldest first."""
        files = sorted(root.glob("slurm/*/jobs.json"), key=os.path.getmtime)
        return [cls(file.parent) for file in files]

    def write_order(self, order: Order) -> None:
        for stale in ("jobs.json", "outcome.json"):
            (self.folder / stale).unlink(missing_ok=True)
        write_json(self.folder / "config.json", order.config.model_dump(mode="json"))
        (self.folder / "work.pickle").write_bytes(pickle.dumps((order.work, order.overrides)))

    def order(self) -> Order:
        work, overrides = pickle.loads((self.folder / "work.pickle").read_bytes())
        return Order(typed_config(self._read("config.json")), work, overrides)

    def name(self) -> str:
        return self._read("config.json")["name"]

    def write_jobs(self, prepare: str, train: str | None, prepare_folder: Path) -> None:
        """The trials of a sweep share one preparing job, whose log is with the first of them."""
        jobs = {"prepare": prepare, "train": train, "prepare_folder": prepare_folder.name}
        write_json(self.folder / "jobs.json", jobs)

    def jobs(self) -> dict[str, Any]:
        return self._read("jobs.json")

    def record(self, **facts: Any) -> None:
        """From inside a job: `train_key`, the stages `built`, the final `state`, its `error`."""
        write_json(self.folder / "outcome.json", self.outcome() | facts)

    def outcome(self) -> dict[str, Any]:
        return self._read("outcome.json")

    def standing(self, queue: Mapping[str, QueueEntry] | None) -> Standing:
        """`queue` is None where Slurm could not be asked."""
        jobs, outcome = self.jobs(), self.outcome()
        is_prepared = "train_key" in outcome
        job_id = jobs["train" if is_prepared else "prepare"]
        folder = self.folder if is_prepared else self.folder.with_name(jobs["prepare_folder"])
        if "state" in outcome:
            state, detail = outcome["state"], outcome.get("error", "")
        elif queue is None:
            state, detail = "unknown", "squeue cannot be asked from here"
        elif (entry := queue.get(job_id)) and (jobs["train"] or job_id) in queue:
            is_preparing = entry.state == "running" and job_id != jobs["train"]
            state = "preparing" if is_preparing else entry.state
            detail = "" if entry.reason == "None" else entry.reason
        else:
            state, detail = "stopped", "cancelled or killed; submit it again to carry on"
        log = folder / f"{job_id}_0_log.out"
        return Standing(state, job_id, detail, log, outcome.get("train_key"))

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            if name in os.listdir(self.folder):  # listing makes NFS forget that it was absent
                return read_json(self.folder / name)
        return {}
