"""Unfinished runs, from their folders, their leases and Slurm's queue."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asrflow.acoustic.training.metrics import TrainMetrics
from asrflow.acoustic.training.run_folder import RunFolder, unfinished_runs
from asrflow.base.errors import AsrflowError
from asrflow.base.files import read_json
from asrflow.slurm.client import QueueEntry, queue
from asrflow.slurm.record import ENDED, JobState, Submission
from asrflow.store.lease import current_holder
from asrflow.store.store import Store

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 10, 120


@dataclass(frozen=True)
class RunStatus:
    name: str
    state: str
    key: str | None = None
    job_id: str | None = None
    step: int | None = None
    max_steps: int | None = None
    val_wer: float | None = None
    seconds_left: float | None = None
    detail: str = ""
    log: str = ""

    @property
    def is_active(self) -> bool:
        return self.state not in (*ENDED, "unknown")


def queue_of(submissions: Iterable[Submission]) -> dict[str, QueueEntry]:
    """The jobs of those who submitted them."""
    users = {submission.jobs().user_id for submission in submissions}
    return {job_id: entry for user in users for job_id, entry in queue(user).items()}


class JobPoller:
    """Reads what the jobs wrote each time. Asks squeue, which all users share, ever less often."""

    def __init__(self) -> None:
        self._started = self._due = time.monotonic()
        self._known: set[str] = set()
        self._queue: dict[str, QueueEntry] | None = {}

    def states(self, submissions: Sequence[Submission]) -> list[JobState]:
        unended = [each for each in submissions if not each.outcome().state]
        # A job that is newer than the last answer would seem to have left the queue.
        jobs = {each.jobs().prepare for each in unended}
        if (now := time.monotonic()) >= self._due or not jobs <= self._known:
            try:
                self._queue = queue_of(unended)
            except AsrflowError:
                self._queue = None
            pause = max((now - self._started) / 10, _SHORTEST_PAUSE_SECONDS)
            self._known, self._due = jobs, now + min(pause, _LONGEST_PAUSE_SECONDS)
        return [each.job_state(self._queue) for each in submissions]


def run_statuses(root: Path, poller: JobPoller | None = None) -> list[RunStatus]:
    """Every run that is not finished, and the newest submitted one even if it is."""
    store = Store(root)
    folders = {f.key: found for f in unfinished_runs(root) if (found := _of_folder(f, store))}
    submissions = Submission.all_in(root)
    jobs = (poller or JobPoller()).states(submissions)
    statuses: list[RunStatus] = []
    # Newest first, since a run folder belongs to the last job that was sent for it.
    for submission, job in zip(reversed(submissions), reversed(jobs), strict=True):
        key = job.train_key
        status = RunStatus(submission.name(), job.state, key)
        if key and (folder := folders.get(key)):
            if folder.is_active and not status.is_active:
                continue  # it has been taken up outside Slurm
            del folders[key]
            status = replace(folder, name=status.name, state=status.state)
        elif submission != submissions[-1] and _is_history(status, statuses, store):
            continue
        elif key and (model := store.find("train", key)):
            made = TrainMetrics.of(model)
            status = replace(status, step=made.steps, max_steps=made.steps, val_wer=made.val_wer)
        statuses.append(replace(status, job_id=job.job_id, detail=job.detail, log=str(job.log)))
    return [*folders.values(), *reversed(statuses)]


def _is_history(status: RunStatus, newer: list[RunStatus], store: Store) -> bool:
    """Whether it has finished, or is a failure that later work has made up for."""
    if status.is_active or status.state == "unknown":
        return False
    if status.key is None:
        return any(other.name == status.name for other in newer)
    return status.state == "finished" or (store.folder / "train" / status.key).is_dir()


def _of_folder(folder: RunFolder, store: Store) -> RunStatus | None:
    try:
        job, progress = read_json(folder.job_file), folder.read_progress()
    except FileNotFoundError:
        return None  # it has just finished
    is_running = current_holder(store.lock_folder("train", folder.key))
    return RunStatus(
        job["name"],
        "running" if is_running else "stopped",
        folder.key,
        step=progress.step if progress else 0,
        max_steps=job["trainer"]["max_steps"],
        val_wer=progress.val_wer if progress else None,
        seconds_left=progress.seconds_left if progress else None,
        detail="" if is_running else f"`asrflow resume {folder.key[:8]}` carries on",
        log=str(folder.log()),
    )
