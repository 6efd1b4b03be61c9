"""Unfinished runs, from their folders, their leases and Slurm's queue."""

from dataclasses import dataclass, replace
from pathlib import Path

from asrflow.acoustic.training.run_folder import RunFolder, unfinished_runs
from asrflow.base.files import read_json
from asrflow.slurm.polling import JobPoller
from asrflow.slurm.record import ENDED, Submission
from asrflow.store.lease import current_holder
from asrflow.store.store import Store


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
            steps, val_wer = model.metrics["steps"], model.metrics["val_wer"]
            status = replace(status, step=steps, max_steps=steps, val_wer=val_wer)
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
