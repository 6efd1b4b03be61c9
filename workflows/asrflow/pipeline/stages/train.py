"""The train stage: from the merged corpus and a tokenizer to `model.nemo`."""

import shutil
from pathlib import Path
from typing import Any

from asrflow.acoustic.training.job import (
    ResolvedAugment,
    ResolvedBatch,
    ResolvedOptim,
    ResolvedTrainer,
    TrainJob,
)
from asrflow.acoustic.training.run_folder import RunFolder, runs_folder, unfinished_runs
from asrflow.base.console import format_rate, say, warn
from asrflow.base.files import read_json
from asrflow.base.rows import merged_manifest
from asrflow.config.auto import Resolved, resolve_training
from asrflow.config.recipe import CorpusFacts
from asrflow.config.schema import dotted_items
from asrflow.pipeline.parent import find_parent
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job, Metrics, job_key
from asrflow.text.scripts import is_unspaced

VERSION = 1


def prepare(run: Run) -> Job:
    parent = find_parent(run, run.config.init_from) if run.config.init_from else None
    merge = run.need("merge")
    facts = CorpusFacts.of(merge.metrics["train"])
    resolved = resolve_training(run.config, facts, parent.nemo_config if parent else None)
    config = resolved.config
    tokenizer = run.need("tokenizer")
    inputs = {"merge": merge, "tokenizer": tokenizer}
    if config.shard.enabled:
        inputs["shard"] = run.need("shard")

    sources = [source for source in merge.metrics["sources"] if source["split"] == "train"]
    weights = {s["name"]: s["weight"] for s in sources if s["weight"] not in (None, 1)}
    by_cer = is_unspaced(config.text.language, merge.metrics["train"]["alphabet"])
    settings = _keyed_settings(resolved, by_cer)
    is_sentencepiece = "tokenizer.model" in tokenizer.record["files"]
    content = {
        "train set": merge.metrics["train"]["digest"],
        "dev set": merge.metrics["dev"]["digest"],
        "tokenizer": tokenizer.digest("tokenizer.model" if is_sentencepiece else "vocab.txt"),
    }
    if weights:
        # By place, since a source's name may come from its path.
        settings["source_weights"] = [
            [source["weight"] or 1.0, source["rows"] - source.get("moved_to_dev", 0)]
            for source in sources
        ]
    augment = config.augment
    if augment.noise_manifest:
        from asrflow.corpus.noises import prepare_noises

        checked, content["noises"] = prepare_noises(augment.noise_manifest, run.cache_dir)
        augment = augment.model_copy(update={"noise_manifest": checked})
    if parent:
        content["init_from"] = parent.digest
        if parent.artifact:
            inputs["init_from"] = parent.artifact
    folder = RunFolder(runs_folder(config.root) / job_key("train", VERSION, settings, content))
    job = TrainJob(
        name=config.name,
        run_folder=folder.path,
        seed=config.seed,
        train_manifest=merged_manifest(merge.path, "train"),
        dev_manifest=merged_manifest(merge.path, "dev"),
        tokenizer_folder=tokenizer.path,
        shard_folder=inputs["shard"].path if "shard" in inputs else None,
        init_from=parent.path if parent else None,
        source_weights=weights,
        select_by_cer=by_cer,
        network=resolved.network,
        optim=ResolvedOptim.of(config.model.optim),
        trainer=ResolvedTrainer.of(config.trainer),
        batch=ResolvedBatch.of(config.batch),
        augment=ResolvedAugment.of(augment),
        checkpoint=config.checkpoint,
        keyed={"settings": settings, "content": content},
        inputs={source.stage: source.key for source in inputs.values()},
    )

    def build(artifact_folder: Path) -> Metrics:
        from asrflow.acoustic.training.data.index import write_row_index
        from asrflow.acoustic.training.distributed.launch import run_training

        if not folder.checkpoints():
            _mention_unfinished_runs(config.root, job)
        left_out = write_row_index(job, config.corpus.max_bad_fraction)
        folder.write_job(job)
        if not folder.result_file.exists():
            run_training(job)
        shutil.copyfile(folder.model, artifact_folder / folder.model.name)
        # A log that somebody tidied away must not cost the model.
        for log in filter(Path.exists, (folder.history, folder.log(), folder.tensorboard)):
            copy = shutil.copytree if log.is_dir() else shutil.copyfile
            copy(log, artifact_folder / log.name)
        return read_json(folder.result_file) | {"unalignable_rows": left_out}

    def remove_run_folder() -> None:
        shutil.rmtree(folder.path, ignore_errors=True)

    return Job(
        "train", VERSION, settings, content, build, inputs, resolved.choices, remove_run_folder
    )


def _keyed_settings(resolved: Resolved, by_cer: bool) -> dict[str, Any]:
    config = resolved.config
    network = {
        section: {name: value for name, value in values.items() if name != "_target_"}
        for section, values in resolved.network.items()
    }
    return {
        "seed": config.seed,
        "model": network | {"optim": config.model.optim.keyed()},
        "trainer": config.trainer.keyed(),
        "batch": config.batch.keyed(),
        "augment": config.augment.keyed(),
        "checkpoint": config.checkpoint.keyed() | {"selected_by": "cer" if by_cer else "wer"},
    }


def _mention_unfinished_runs(root: Path, job: TrainJob) -> None:
    """A small edit makes a new key, and nobody should lose days of training to that unawares."""
    new = _comparable(job.keyed)
    for other in unfinished_runs(root):
        try:
            old, progress = _comparable(read_json(other.job_file)["keyed"]), other.read_progress()
        except FileNotFoundError:
            continue
        if progress is None or not other.checkpoints():
            continue
        differences = [
            f"  {key}: {old.get(key)} there, {new.get(key)} here"
            for key in {**old, **new}
            if old.get(key) != new.get(key)
        ]
        warn(
            f"starting a new run, while {other.path} is unfinished at step {progress.step:,} of "
            f"{progress.max_steps:,}. It is kept, and its own settings resume it. What differs:\n"
            + "\n".join(differences or ["  the version of the train stage"])
        )


def _comparable(keyed: dict[str, Any]) -> dict[str, Any]:
    contents = {label: f"content {digest[:8]}" for label, digest in keyed["content"].items()}
    return dict(dotted_items(keyed["settings"])) | contents


def summarise(artifact: Artifact) -> None:
    metrics = artifact.metrics
    say(
        f"{metrics['steps']:,} steps at {metrics['audio_seconds_per_second']:,.0f} s of audio a "
        f"second. The model is {metrics['final_model']}: dev WER {format_rate(metrics['val_wer'])}."
    )
