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
    with _leading(run.config):
        return run.complete(work.targets)


def resume_here(asked: Config, ref: str, overrides: Sequence[str]) -> Run:
    run, training = resumed_run(asked, ref, overrides)
    with _leading(run.config):
        return finish(run, training)


@contextmanager
def _leading(config: Config) -> Iterator[None]:
    """Run stages in this block, so that they run once however many processes a launcher started."""
    warnings = WARNING_SIGNALS if "SLURM_JOB_ID" in os.environ else ()
    try:
        with handling(warnings, interrupt), first_process_only(config.root):
            yield
    except Interrupted as stop:
        # For a user's own batch script. SIGTERM never requeues it: that is also `scancel`.
        if stop.signal_number in warnings:
            _requeue(config.slurm.max_requeues)
        raise


def _requeue(max_requeues: int) -> None:
    job_id = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        # One task's plain number is also that of the whole array.
        job_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= max_requeues:
        warn(f"job {job_id} has reached slurm.max_requeues={max_requeues}; submit it again.")
        return
    note(f"Requeueing job {job_id}; it carries on where it stopped.")
    try:
        ask_slurm("scontrol", "requeue", job_id)
    except AsrflowError as error:
        warn(str(error))
