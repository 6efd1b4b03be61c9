"""What the tasks of a submitted job run."""

import os
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from asrflow.acoustic.training.distributed.launch import first_process_only
from asrflow.base.console import note
from asrflow.base.errors import AsrflowError, RequirementError
from asrflow.base.results import Share, ShareDone
from asrflow.base.signals import STOP_SIGNALS, Interrupted, handling, interrupt
from asrflow.pipeline.graph import stage_named
from asrflow.pipeline.requirements import unmet_requirements
from asrflow.pipeline.run import Run
from asrflow.pipeline.unfinished import resumed_run, runs_named
from asrflow.report.diagnosis import say_limits
from asrflow.slurm.record import DEVICE_KEYS, QueuedRun, Submission
from asrflow.slurm.script import CARRY_ON, CHECK, MODEL_ONLY, SHARE
from asrflow.store.artifact import Artifact, Job
from asrflow.store.refs import resolve


def main(part: str, *words: str) -> int:
    """Returns the job's exit status. After a signal it is that which has the script requeue."""
    given = [Submission(Path(word)) for word in words if word != MODEL_ONLY]
    if not (submissions := [each for each in given if not _is_superseded(each)]):
        return 0
    try:
        with handling(STOP_SIGNALS, interrupt), first_process_only(given[0].folder.parents[1]):
            for submission in submissions:
                if submission.outcome().state != "failed":
                    _do_part(submission, part, model_only=MODEL_ONLY in words)
    except Interrupted as stop:
        note(str(stop))
        return CARRY_ON
    outcomes = (each.outcome() for each in submissions)
    return min(each.failure_status if each.state == "failed" else 0 for each in outcomes)


def _is_superseded(submission: Submission) -> bool:
    """Whether the run was submitted again while this job waited."""
    if not submission.has_jobs:
        return False
    jobs = submission.jobs()
    own = os.environ.get("SLURM_ARRAY_JOB_ID", os.environ["SLURM_JOB_ID"])
    return own not in (jobs.prepare, jobs.train, jobs.array, jobs.evaluate)


def _do_part(submission: Submission, part: str, model_only: bool) -> None:
    """With `model_only`, the stages after training are left to a job that holds no GPU."""
    try:
        queued = submission.read_run()
        if part == "evaluate":
            run = _with_published_model(submission, queued)
        else:
            (run := queued.new_run()).check_ahead(queued.work.targets)
        if part == "train":
            run = _trained_as_begun(submission, run)
        if part in (CHECK, SHARE):
            job = stage_named(queued.work.targets[0]).prepare(run)
            if part == SHARE and not run.store.find(job.stage, job.key):
                _do_share(submission, run, job)
        elif part == "prepare" and queued.trains:
            # This builds what needs no model, and checks the settings, before a GPU is held.
            run.runs_teacher = False
            submission.record(run, train_key=stage_named("train").prepare(run).key)
        elif model_only:
            _summarise(model := run.need("train"))
            submission.record(run, train_key=model.key, is_trained=True)
        else:
            _finish(run, queued.work.targets)
            submission.record(run, state="finished")
    except Interrupted:
        raise
    except Exception as error:
        is_explained = isinstance(error, AsrflowError)
        note(f"error: {error}" if is_explained else traceback.format_exc())
        status = error.exit_status if isinstance(error, RequirementError) else 1
        message = str(error) if is_explained else repr(error)
        submission.record(state="failed", error=message, failure_status=status)


def _do_share(submission: Submission, run: Run, job: Job) -> None:
    index, count = (int(os.environ[f"SLURM_ARRAY_TASK_{name}"]) for name in ("ID", "COUNT"))
    run.share = Share(index, count, partial(submission.report_share, index))
    (logs := submission.folder / f"task-{index}").mkdir(exist_ok=True)
    with suppress(ShareDone):
        job.build(logs)


def _with_published_model(submission: Submission, queued: QueuedRun) -> Run:
    # A node may show its GPUs to a job that was given none.
    run = queued.with_accelerator("cpu").new_run()
    # By its key, so that a corpus that has changed since starts no training here.
    model = resolve(run.store, f"train/{submission.outcome().train_key}")
    run.given |= {name: run.store.input_of(model, name) for name in ("merge", "tokenizer")}
    run.given["train"] = model
    run.give_name(model)
    return run


def _trained_as_begun(submission: Submission, run: Run) -> Run:
    """A requeued job finishes its training, though an upgrade or the corpus has changed the key."""
    key = submission.outcome().train_key or ""
    has_saved = key and any(each.checkpoints() for each in runs_named(run.config.root, key))
    if not has_saved or stage_named("train").prepare(run).key == key:
        return run
    begun, training = resumed_run(run.config, key, DEVICE_KEYS)
    note(f"Resuming run {key} with the settings that it began with.")
    begun.take(lambda _: training)
    return begun


def _finish(run: Run, targets: Sequence[str]) -> None:
    run.targets = targets
    for stage in run.stages_to_run():
        _summarise(run.need(stage))
    if "train" in targets:
        say_limits(run.store, run.need("train"))
    if unmet := unmet_requirements(run):
        raise RequirementError(unmet)


def _summarise(artifact: Artifact) -> None:
    stage_named(artifact.stage).summarise(artifact)
    note(f"{artifact.stage}: {artifact.path}")
