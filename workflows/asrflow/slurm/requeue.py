"""Running stages in this process, whose job goes back in Slurm's queue if its time runs out."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from asrflow.acoustic.training.distributed.launch import first_process_only
from asrflow.base.console import note, warn
from asrflow.base.errors import AsrflowError
from asrflow.base.signals import WARNING_SIGNALS, Interrupted, handling, interrupt
from asrflow.config.compose import compose_single_run
from asrflow.config.schema import Config
from asrflow.pipeline.run import Run
from asrflow.pipeline.unfinished import finish, resumed_run
from asrflow.pipeline.work import Work
from asrflow.slurm.client import ask_slurm


def complete_here(work: Work, config_dir: Path | None) -> Run:
    run = work.new_run(compose_single_run(work.overrides, config_dir))
    with leading(run.config):
        return run.complete(work.targets)


def resume_here(asked: Config, ref: str, overrides: Sequence[str]) -> Run:
    run, training = resumed_run(asked, ref, overrides)
    with leading(run.config):
        return finish(run, training)


@contextmanager
def leading(config: Config) -> Iterator[None]:
    """Run stages in this block, so that they run once however many processes a launcher started."""
    with requeue_when_warned(config.slurm.max_requeues), first_process_only(config.root):
        yield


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
    except Interrupted as stop:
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
