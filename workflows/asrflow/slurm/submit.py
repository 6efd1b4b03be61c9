"""Sending runs to Slurm: one CPU job for the earlier stages, then a training job for each run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from asrflow.base.console import note, warn
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.rows import SPLITS
from asrflow.config.schema import Config, typed_config
from asrflow.pipeline.parent import find_parent
from asrflow.slurm import in_job
from asrflow.slurm.client import NodeKind, ask_slurm, has_slurm, node_kinds, queue
from asrflow.slurm.record import ENDED, Order, Submission
from asrflow.slurm.resources import Resources, for_earlier_stages, for_training
from asrflow.slurm.script import BatchJob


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


def submit(orders: Sequence[Order]) -> list[Submission]:
    """Queue these runs, which all ask for the same resources, unless they are queued already."""
    if not has_slurm():
        raise UserError(
            "sbatch and srun are not on the PATH. Submit from a node of a Slurm cluster, "
            "or train on this machine with `asrflow train`."
        )
    orders = [_settled_here(order) for order in orders]
    submissions = [Submission.of(order) for order in orders]
    new = dict(zip(submissions, orders, strict=True))
    if earlier := [submission for submission in new if submission.jobs()]:
        queued = queue()
        for submission in earlier:
            if (standing := submission.standing(queued)).state not in ENDED:
                note(f"This run is in the queue already, as job {standing.job_id}.")
                del new[submission]
    if new:
        _submit_new(new)
    return submissions


def _settled_here(order: Order) -> Order:
    """A job may have no network, `latest` may move while it waits, and a typo need not wait."""
    config = order.config
    for split in SPLITS:
        for source in getattr(config.corpus, split):
            if not source.path.exists():
                raise UserError(f"corpus.{split}: {source.path} does not exist. Check the path.")
    if not (order.trains and config.init_from):
        return order
    parent = find_parent(order.new_run(), config.init_from)
    fixed = f"train/{parent.artifact.key}" if parent.artifact else str(parent.path)
    return replace(order, config=config.model_copy(update={"init_from": fixed}))


def _submit_new(orders: dict[Submission, Order]) -> None:
    first = next(iter(orders.values()))
    slurm = first.config.slurm
    cpu = for_earlier_stages(slurm, _kinds(slurm.cpu_partition or slurm.partition))
    if first.trains:
        gpu = for_training(first.config.trainer, slurm, _kinds(slurm.partition))
        _submit_chain(orders, cpu, gpu)
        return
    for submission, order in orders.items():
        submission.write_order(order)
        job_id = _submit_preparation([submission], order.config, cpu)
        submission.write_jobs(job_id, None, submission.folder)
        note(f"Submitted job {job_id}: {cpu}.")


def _submit_chain(orders: dict[Submission, Order], cpu: Resources, gpu: Resources) -> None:
    for submission, order in orders.items():
        # A job that was given GPUs must fail, not train on the CPU, if torch cannot use them.
        accelerator = "gpu" if gpu.gpus_per_node else "cpu"
        trainer = order.config.trainer.model_copy(update={"accelerator": accelerator})
        config = order.config.model_copy(update={"trainer": trainer})
        submission.write_order(replace(order, config=config))
    first = next(iter(orders))
    prepare = _submit_preparation(list(orders), orders[first].config, cpu)
    training: dict[Submission, str] = {}
    try:
        for submission, order in orders.items():
            job = BatchJob(order.config, gpu, submission.folder, after=prepare)
            training[submission] = job.submit(in_job.train, str(submission.folder))
    except BaseException:
        with suppress(AsrflowError):
            ask_slurm("scancel", prepare, *training.values())
        raise
    for submission, job_id in training.items():
        submission.write_jobs(prepare, job_id, first.folder)
    note(f"Job {prepare} runs the stages before training: {cpu}.")
    note(f"Training follows as job {', '.join(training.values())}: {gpu}.")


def _submit_preparation(submissions: list[Submission], config: Config, cpu: Resources) -> str:
    folders = [str(submission.folder) for submission in submissions]
    return BatchJob(config, cpu, submissions[0].folder).submit(in_job.prepare, folders)


def _kinds(partitions: str | None) -> list[NodeKind] | None:
    try:
        return node_kinds(partitions)
    except UserError:
        raise
    except AsrflowError as error:
        warn(f"{error}\nThe job's size is therefore not checked against the cluster's nodes.")
        return None
