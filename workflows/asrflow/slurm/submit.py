"""Sending runs to Slurm: a job for the earlier stages, then training, then the later stages."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from asrflow.base.console import note, warn
from asrflow.base.errors import AsrflowError, UserError
from asrflow.config.compose import compose_for_slurm
from asrflow.config.schema import Config, typed_config
from asrflow.io.rows import SPLITS
from asrflow.pipeline.refs import lasting_ref, resolve_ref
from asrflow.pipeline.run import NotBuilt
from asrflow.pipeline.sources import with_lasting_refs
from asrflow.pipeline.stages.targets import teacher_of
from asrflow.pipeline.work import Work
from asrflow.slurm.client import NodeKind, ask_slurm, has_slurm, node_kinds
from asrflow.slurm.record import ENDED, Jobs, QueuedRun, Submission
from asrflow.slurm.resources import Resources, for_chain, for_inference, gpus_in_gres, without_gpus
from asrflow.slurm.script import CHECK, MODEL_ONLY, SHARE, BatchScript
from asrflow.slurm.status import queue_of
from asrflow.store.store import Store

SHARED_STAGES = ("label", "align", "audit", "evaluate")
_ANNOUNCEMENTS = {"train": "Training follows", "evaluate": "The later stages follow"}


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


def submit_one(work: Work, config_dir: Path | None) -> dict[str, Any]:
    """`asrflow submit`: the numbers of the run's jobs, and its folder."""
    config = with_launcher_settings(*compose_for_slurm(work.overrides, config_dir))
    (submission,) = submit([QueuedRun(config, work)])
    jobs = submission.jobs()
    return {
        "job_id": jobs.train or jobs.array or jobs.prepare,
        "prepare_job_id": jobs.prepare,
        "evaluate_job_id": jobs.evaluate,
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
    if earlier := [submission for submission in new if submission.has_jobs]:
        in_queue = queue_of(earlier)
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
    if config.slurm.array and work.targets[0] not in SHARED_STAGES:
        raise UserError(
            f"slurm.array shares {', '.join(SHARED_STAGES)}, which `submit --for` names. To train "
            "on more machines, set trainer.num_nodes."
        )
    config = with_lasting_refs(config, store)
    if work.ref:
        work = replace(work, ref=work.model(store).ref)
    elif config.tokenizer.dir:
        found = resolve_ref(store, str(config.tokenizer.dir), "tokenizer", "tokenizer.dir=")
        tokenizer = config.tokenizer.model_copy(update={"dir": Path(lasting_ref(found))})
        config = config.model_copy(update={"tokenizer": tokenizer})
    if queued.trains and (config.continue_from or config.init_from):
        key = "continue_from" if config.continue_from else "init_from"
        config = config.model_copy(update={key: queued.new_run().parent.ref})
    if queued.trains and config.teacher:
        config = config.model_copy(update={"teacher": teacher_of(queued.new_run()).ref})
    return QueuedRun(config, work)


def _submit_new(runs: dict[Submission, QueuedRun]) -> None:
    first = next(iter(runs.values()))
    slurm, kinds_of = first.config.slurm, cache(_kinds)
    cpu = without_gpus(slurm, kinds_of(slurm.cpu_partition or slurm.partition))
    if first.trains:
        kinds = kinds_of(slurm.partition)
        sizes = {each: for_chain(queued.config, cpu, kinds) for each, queued in runs.items()}
        gpus = next(iter(sizes.values()))["train"].gpus_per_node
        for submission, queued in runs.items():
            model = _published_model(submission, queued) if gpus else None
            # A job that was given GPUs must fail, not train on the CPU, if torch cannot use them.
            submission.write_run(queued.with_accelerator("gpu" if gpus else "cpu"))
            if model:
                note(f"The model is trained already, as train/{model}.")
                submission.record(train_key=model, is_trained=True)
                del sizes[submission]["train"]
        _submit_chains(runs, sizes, cpu)
        if gpus > 1 and first.config.trainer.devices == "auto" and not gpus_in_gres(slurm):
            note(f"Training takes all {gpus} GPUs of a node. trainer.devices=N asks for fewer.")
        return
    resources = cpu
    if first.work.reads_audio or slurm.array:
        resources = for_inference(first.config.trainer, slurm, kinds_of(slurm.partition))
    for submission, queued in runs.items():
        submission.write_run(queued)
        if slurm.array:
            _submit_array(submission, queued.config, cpu, resources)
            continue
        folder = submission.folder
        job_id = BatchScript(queued.config, resources, folder).submit("prepare", folder)
        submission.write_jobs(Jobs(job_id, folder.name))
        note(f"Submitted job {job_id}: {resources}.")


def _submit_array(submission: Submission, config: Config, cpu: Resources, each: Resources) -> None:
    """The last job follows however the tasks end, and does what they have left."""
    folder = submission.folder
    with _all_or_none() as sent:
        sent.append(BatchScript(config, cpu, folder).submit(CHECK, folder))
        sent.append(BatchScript(config, each, folder, sent[0]).submit(SHARE, folder))
        sent.append(BatchScript(config, each, folder, sent[1], "afterany").submit("finish", folder))
    submission.write_jobs(Jobs(sent[0], folder.name, array=sent[1], evaluate=sent[2]))
    note(
        f"Job {sent[0]} checks the audio: {cpu}.\nThe {config.slurm.array} tasks of job {sent[1]} "
        f"share the work, and job {sent[2]} joins it; each has {each}."
    )


@contextmanager
def _all_or_none() -> Iterator[list[str]]:
    """A list for the numbers of jobs, which are cancelled if the block fails."""
    sent: list[str] = []
    try:
        yield sent
    except BaseException:
        if sent:
            with suppress(AsrflowError):
                ask_slurm("scancel", *sent)
        raise


def _submit_chains(
    runs: dict[Submission, QueuedRun], sizes: dict[Submission, dict[str, Resources]], cpu: Resources
) -> None:
    """One job prepares all. A run's `sizes` are those of its parts: `train`, `evaluate` or both."""
    untrained = [submission.folder for submission in runs if "train" in sizes[submission]]
    prepare, job_ids = None, {submission: dict[str, str]() for submission in runs}
    with _all_or_none() as sent:
        if untrained:
            script = BatchScript(runs[Submission(untrained[0])].config, cpu, untrained[0])
            sent.append(prepare := script.submit("prepare", *untrained))
        for submission, parts in sizes.items():
            after = prepare if "train" in parts else None
            for part, size in parts.items():
                flags = [MODEL_ONLY] if part == "train" and "evaluate" in parts else []
                script = BatchScript(runs[submission].config, size, submission.folder, after)
                job_ids[submission][part] = after = script.submit(part, *flags, submission.folder)
                sent.append(after)
    alike: dict[tuple[str, Resources], list[str]] = {}
    for submission, ids in job_ids.items():
        if prepare and "train" in ids:
            jobs = Jobs(prepare, untrained[0].name, ids["train"], ids.get("evaluate"))
        else:
            jobs = Jobs(ids["evaluate"], submission.folder.name, ids["evaluate"], ids["evaluate"])
        submission.write_jobs(jobs)
        for part, job_id in ids.items():
            alike.setdefault((part, sizes[submission][part]), []).append(job_id)
    if prepare:
        note(f"Job {prepare} runs the stages before training: {cpu}.")
    for (part, size), numbers in alike.items():
        note(f"{_ANNOUNCEMENTS[part]} as job {', '.join(numbers)}: {size}.")


def _published_model(submission: Submission, queued: QueuedRun) -> str | None:
    """The key of the model, if the run got so far before and its input is still the same."""
    if submission.outcome().is_trained:
        with suppress(NotBuilt):
            return queued.work.new_run(queued.config, builds=False).need("train").key
    return None


def _kinds(partitions: str | None) -> list[NodeKind] | None:
    try:
        return node_kinds(partitions)
    except UserError:
        raise
    except AsrflowError as error:
        warn(f"{error}\nThe job's size is therefore not checked against the cluster's nodes.")
        return None
