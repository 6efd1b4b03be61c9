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
from asrflow.pipeline.unfinished import resumed_run, runs_named
from asrflow.report.diagnosis import say_limits
from asrflow.slurm.record import DEVICE_KEYS, Submission
from asrflow.slurm.script import CARRY_ON
from asrflow.store.artifact import Artifact
from asrflow.store.refs import resolve


def prepare(folders: Sequence[str]) -> None:
    """Build all that training reads, and check its settings, before any GPU is held."""
    submissions = [Submission(Path(folder)) for folder in folders]
    with _interruptible():
        for submission in submissions:
            with _recording_failure(submission):
                queued = submission.read_run()
                (run := queued.new_run()).check_ahead(queued.work.targets)
                if queued.trains:
                    job = stage_named("train").prepare(run)
                    submission.record(train_key=job.key, built=_built(submission, run))
                else:
                    _finish(submission, run, queued.work.targets)
    sys.exit(all(map(_has_failed, submissions)))


def train(folder: str, model_only: bool = False) -> None:
    """With `model_only`, the later stages are left to a job that holds no GPU."""
    submission = Submission(Path(folder))
    if _is_superseded(submission, "train"):
        return
    queued = submission.read_run()
    with _interruptible(), first_process_only(queued.config.root):
        if not _has_failed(submission):
            with _recording_failure(submission):
                (run := queued.new_run()).check_ahead(queued.work.targets)
                run = _trained_as_begun(submission, run)
                if model_only:
                    _summarise(model := run.need("train"))
                    built = _built(submission, run)
                    submission.record(train_key=model.key, is_trained=True, built=built)
                else:
                    _finish(submission, run, queued.work.targets)
    sys.exit(_has_failed(submission))


def evaluate(folder: str) -> None:
    """The stages after training, for the model that the training job published."""
    submission = Submission(Path(folder))
    if _is_superseded(submission, "evaluate"):
        return
    with _interruptible(), _recording_failure(submission):
        # A node may show its GPUs to a job that was given none.
        queued = submission.read_run().with_accelerator("cpu")
        run = queued.new_run()
        # By its key, so that a corpus that has changed since starts no training here.
        model = resolve(run.store, f"train/{submission.outcome()['train_key']}")
        run.given |= {name: run.store.input_of(model, name) for name in ("merge", "tokenizer")}
        run.given["train"] = model
        run.give_name(model)
        _finish(submission, run, queued.work.targets)
    sys.exit(_has_failed(submission))


def _trained_as_begun(submission: Submission, run: Run) -> Run:
    """A requeued job finishes its training, though an upgrade or the corpus has changed the key."""
    key = submission.outcome().get("train_key", "")
    has_saved = key and any(each.checkpoints() for each in runs_named(run.config.root, key))
    if not has_saved or stage_named("train").prepare(run).key == key:
        return run
    begun, training = resumed_run(run.config, key, DEVICE_KEYS)
    note(f"Resuming run {key} with the settings that it began with.")
    begun.take(lambda _: training)
    return begun


def _is_superseded(submission: Submission, part: str) -> bool:
    """Whether the run was submitted again while this job waited."""
    return submission.jobs().get(part) not in (None, os.environ["SLURM_JOB_ID"])


def _finish(submission: Submission, run: Run, targets: Sequence[str]) -> None:
    run.targets = targets
    for stage in targets:
        _summarise(run.need(stage))
    if "train" in targets:
        say_limits(run.store, run.need("train"))
    submission.record(state="finished", built=_built(submission, run))


def _summarise(artifact: Artifact) -> None:
    stage_named(artifact.stage).summarise(artifact)
    note(f"{artifact.stage}: {artifact.path}")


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
