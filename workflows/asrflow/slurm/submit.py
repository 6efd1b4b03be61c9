"""Sending runs to Slurm: one CPU job for the earlier stages, then a training job for each run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrflow.base.console import note, warn
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.rows import SPLITS
from asrflow.config.compose import compose_for_slurm
from asrflow.config.schema import Config, typed_config
from asrflow.pipeline.refs import lasting_ref, resolve_ref
from asrflow.pipeline.stages.merge import with_lasting_refs
from asrflow.pipeline.stages.train import find_parent
from asrflow.pipeline.work import Work
from asrflow.slurm.client import NodeKind, ask_slurm, has_slurm, node_kinds, queue
from asrflow.slurm.record import ENDED, QueuedRun, Submission
from asrflow.slurm.resources import Resources, for_earlier_stages, for_inference, for_training
from asrflow.slurm.script import BatchScript
from asrflow.store.store import Store


def with_launcher_settings(config: Config, launcher: Mapping[str, Any]) -> Config:
    """`config` with what was set under `hydra.launcher`, which by default follows `slurm`."""
    if "submitit_folder" in launcher:
        raise UserError(
            "this launcher would end the job after an hour and hold GPUs for every stage. "
            "Use hydra/launcher=slurm, which takes its resources from trainer.* and slurm.*."
        )
    raw = config.model_dump(mode="json")
    for name, value in launcher.items():
        if name != "_target_":
            raw["slurm"]["max_requeues" if name == "max_num_timeout" else name] = value
    return typed_config(raw)


def submit_one(work: Work, config_dir: Path | None) -> dict[str, str]:
    """`asrflow submit`: the numbers of the run's two jobs, and its folder."""
    config = with_launcher_settings(*compose_for_slurm(work.overrides, config_dir))
    (submission,) = submit([QueuedRun(config, work)])
    jobs = submission.jobs()
    return {
        "job_id": jobs["train"],
        "prepare_job_id": jobs["prepare"],
        "path": str(submission.folder),
    }


def submit(runs: Sequence[QueuedRun]) -> list[Submission]:
    """Queue these runs, which all ask for the same resources, unless they are queued already."""
    if not has_slurm():
        raise UserError(
            "sbatch and srun are not on the PATH. Submit from a node of a Slurm cluster, "
            "or train on this machine with `asrflow train`."
        )
    runs = [_settled_here(queued) for queued in runs]
    submissions = [Submission.of(queued) for queued in runs]
    new = dict(zip(submissions, runs, strict=True))
    if earlier := [submission for submission in new if submission.jobs()]:
        in_queue = queue()
        for submission in earlier:
            if (job := submission.job_state(in_queue)).state not in ENDED:
                note(f"This run is in the queue already, as job {job.job_id}.")
                del new[submission]
    if new:
        _submit_new(new)
    return submissions


def _settled_here(queued: QueuedRun) -> QueuedRun:
    """A job may have no network, `latest` may move while it waits, and a typo need not wait."""
    config, work, store = queued.config, queued.work, Store(queued.config.root)
    for split in SPLITS:
        for source in getattr(config.corpus, split):
            if not source.path.exists():
                raise UserError(f"corpus.{split}: {source.path} does not exist. Check the path.")
    config = with_lasting_refs(config, store)
    if work.ref:
        work = replace(work, ref=work.model(store).ref)
    elif config.tokenizer.dir:
        found = resolve_ref(store, str(config.tokenizer.dir), "tokenizer", "tokenizer.dir=")
        tokenizer = config.tokenizer.model_copy(update={"dir": Path(lasting_ref(found))})
        config = config.model_copy(update={"tokenizer": tokenizer})
    if queued.trains and config.init_from:
        parent, _ = find_parent(queued.new_run())
        config = config.model_copy(
            update={"init_from": lasting_ref(parent.artifact or parent.path)}
        )
    return QueuedRun(config, work)


def _submit_new(runs: dict[Submission, QueuedRun]) -> None:
    first = next(iter(runs.values()))
    slurm = first.config.slurm
    cpu = for_earlier_stages(slurm, _kinds(slurm.cpu_partition or slurm.partition))
    if first.trains:
        gpu = for_training(first.config.trainer, slurm, _kinds(slurm.partition))
        _submit_chain(runs, cpu, gpu)
        return
    resources = cpu
    if first.work.reads_audio:
        resources = for_inference(first.config.trainer, slurm, _kinds(slurm.partition))
    for submission, queued in runs.items():
        submission.write_run(queued)
        job_id = _submit_preparation([submission], queued.config, resources)
        submission.write_jobs(job_id, None, submission.folder)
        note(f"Submitted job {job_id}: {resources}.")


def _submit_chain(runs: dict[Submission, QueuedRun], cpu: Resources, gpu: Resources) -> None:
    for submission, queued in runs.items():
        # A job that was given GPUs must fail, not train on the CPU, if torch cannot use them.
        accelerator = "gpu" if gpu.gpus_per_node else "cpu"
        trainer = queued.config.trainer.model_copy(update={"accelerator": accelerator})
        config = queued.config.model_copy(update={"trainer": trainer})
        submission.write_run(replace(queued, config=config))
    first = next(iter(runs))
    prepare = _submit_preparation(list(runs), runs[first].config, cpu)
    training: dict[Submission, str] = {}
    try:
        for submission, queued in runs.items():
            script = BatchScript(queued.config, gpu, submission.folder, after=prepare)
            training[submission] = script.submit("train", submission.folder)
    except BaseException:
        with suppress(AsrflowError):
            ask_slurm("scancel", prepare, *training.values())
        raise
    for submission, job_id in training.items():
        submission.write_jobs(prepare, job_id, first.folder)
    note(f"Job {prepare} runs the stages before training: {cpu}.")
    note(f"Training follows as job {', '.join(training.values())}: {gpu}.")


def _submit_preparation(submissions: list[Submission], config: Config, cpu: Resources) -> str:
    folders = [submission.folder for submission in submissions]
    return BatchScript(config, cpu, folders[0]).submit("prepare", *folders)


def _kinds(partitions: str | None) -> list[NodeKind] | None:
    try:
        return node_kinds(partitions)
    except UserError:
        raise
    except AsrflowError as error:
        warn(f"{error}\nThe job's size is therefore not checked against the cluster's nodes.")
        return None
