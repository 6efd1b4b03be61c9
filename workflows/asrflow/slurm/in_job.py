"""What the tasks of a submitted job run."""

import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from asrflow.acoustic.training.distributed.launch import first_process_only
from asrflow.base.console import note
from asrflow.base.errors import AsrflowError
from asrflow.base.signals import STOP_SIGNALS, Interrupted, handling, interrupt
from asrflow.pipeline.graph import stage_named
from asrflow.pipeline.run import Run
from asrflow.slurm.record import Submission
from asrflow.slurm.script import CARRY_ON


def prepare(folders: Sequence[str]) -> None:
    """Build all that training reads, and check its settings, before any GPU is held."""
    submissions = [Submission(Path(folder)) for folder in folders]
    with _interruptible():
        for submission in submissions:
            with _recording_failure(submission):
                if (queued := submission.read_run()).trains:
                    (run := queued.new_run()).check_ahead(queued.work.targets)
                    job = stage_named("train").prepare(run)
                    submission.record(train_key=job.key, built=_built(submission, run))
                else:
                    _finish(submission)
    sys.exit(all(map(_has_failed, submissions)))


def train(folder: str) -> None:
    submission = Submission(Path(folder))
    if submission.jobs().get("train") not in (None, os.environ["SLURM_JOB_ID"]):
        return  # the run was submitted again while this job waited
    with _interruptible(), first_process_only(submission.read_run().config.root):
        if not _has_failed(submission):
            with _recording_failure(submission):
                _finish(submission)
    sys.exit(_has_failed(submission))


def _finish(submission: Submission) -> None:
    queued = submission.read_run()
    run = queued.new_run().complete(queued.work.targets)
    for stage in queued.work.targets:
        artifact = run.results[stage].artifact
        stage_named(stage).summarise(artifact)
        note(f"{stage}: {artifact.path}")
    submission.record(state="finished", built=_built(submission, run))


def _built(submission: Submission, run: Run) -> list[str]:
    now = [stage for stage, result in run.results.items() if not result.reused]
    return [*submission.outcome().get("built", ()), *now]


def _has_failed(submission: Submission) -> bool:
    return submission.outcome().get("state") == "failed"


@contextmanager
def _interruptible() -> Iterator[None]:
    """A signal ends the job with the status that has its script requeue it."""
    try:
        with handling(STOP_SIGNALS, interrupt):
            yield
    except Interrupted as stop:
        note(str(stop))
        sys.exit(CARRY_ON)


@contextmanager
def _recording_failure(submission: Submission) -> Iterator[None]:
    try:
        yield
    except Interrupted:
        raise
    except Exception as error:
        is_explained = isinstance(error, AsrflowError)
        note(f"error: {error}" if is_explained else traceback.format_exc())
        submission.record(state="failed", error=str(error) if is_explained else repr(error))
