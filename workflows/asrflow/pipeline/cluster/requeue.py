"""Putting a job back in Slurm's queue when its time runs out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from asrflow.acoustic.job import TrainingInterrupted
from asrflow.base.console import note, warn
from asrflow.base.errors import AsrflowError
from asrflow.base.signals import WARNING_SIGNALS, handling
from asrflow.pipeline.cluster.slurm import ask_slurm
from asrflow.pipeline.cluster.supervise import interruption


def interrupt(number: int) -> NoReturn:
    """A signal handler for the stages around training, which start again where they stopped."""
    raise interruption(number)


def times_requeued() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


@contextmanager
def requeue_when_warned(max_requeues: int) -> Iterator[None]:
    """For a user's own batch script. SIGTERM never requeues it: that is also `scancel`."""
    if "SLURM_JOB_ID" not in os.environ:
        yield
        return
    try:
        with handling(WARNING_SIGNALS, interrupt):
            yield
    except TrainingInterrupted as stop:
        if stop.signal_number in WARNING_SIGNALS:
            _requeue(max_requeues)
        raise


def _requeue(max_requeues: int) -> None:
    job_id = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        # One task's plain number is also that of the whole array.
        job_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if times_requeued() >= max_requeues:
        warn(f"job {job_id} has reached slurm.max_requeues={max_requeues}; submit it again.")
        return
    note(f"Requeueing job {job_id}; it carries on where it stopped.")
    try:
        ask_slurm("scontrol", "requeue", job_id)
    except AsrflowError as error:
        warn(str(error))
