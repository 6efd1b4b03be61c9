"""Building an artifact again from its record, in a scratch workspace.

Up to a trained model, every stage is built anew from the source files. A later stage is built
from its recorded inputs, so that checking a score never costs a training run.
"""

import os
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from asrflow.acoustic.published.hub import fetched_path
from asrflow.acoustic.training.metrics import TrainMetrics
from asrflow.base.console import note
from asrflow.base.errors import UserError
from asrflow.config.recorded import recorded_values
from asrflow.config.schema import typed_config
from asrflow.corpus.metrics import MergeMetrics
from asrflow.data_engine.metrics import Origin
from asrflow.io.rows import SPLITS
from asrflow.lineage.comparing import compare_files
from asrflow.lineage.reasons import changed_rows, reasons_against
from asrflow.pipeline.graph import stage_named
from asrflow.pipeline.held_out import HELD_OUT
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import Run
from asrflow.pipeline.sources import merge_job
from asrflow.store.artifact import Artifact, Job
from asrflow.store.changes import changes
from asrflow.store.provenance import package_versions
from asrflow.store.store import Store


@dataclass
class Reproduction:
    stage: str
    key: str
    changed_sources: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    """How the job now differs from the recorded one. With any, it was not built."""
    files: dict[str, str | None] = field(default_factory=dict)
    """How each compared file differs; None where it is the same."""
    changed_packages: list[str] = field(default_factory=list)

    @property
    def matches(self) -> bool:
        return bool(self.files) and not any(self.files.values())

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "matches": self.matches}


def reproduce(store: Store, artifact: Artifact, scratch: Path | None = None) -> Reproduction:
    """A `scratch` folder is kept, so that an interrupted rebuild resumes."""
    if not artifact.config:
        raise UserError(f"{artifact.label} was made in another workspace, which has its config.")
    if scratch is None:
        with _temporary_folder(store) as folder:
            return reproduce(store, artifact, Path(folder))
    scratch = scratch.absolute()
    if (scratch / "artifacts").resolve() == store.folder.resolve():
        raise UserError(f"--scratch {scratch} is the workspace itself. Name another folder.")
    result = Reproduction(artifact.stage, artifact.key)
    result.changed_packages = list(map(str, changes(artifact.packages, package_versions())))
    inputs = {label: store.input_of(artifact, label) for label in artifact.inputs}
    if "merge" in (artifact.stage, *inputs) and not stage_named(artifact.stage).from_model:
        job = _job_from_sources(store, artifact, inputs, scratch, result)
    else:
        for merge in (each for each in inputs.values() if each.stage == "merge"):
            result.changed_sources += _look_at_sources(merge, scratch)
        job = stage_named(artifact.stage).prepare(
            _run_over_inputs(store, artifact, inputs, scratch)
        )
    if job is None:
        result.obstacles = ["its sources are not all there"]
    elif job.key != artifact.key:
        result.obstacles = reasons_against(artifact, job)
    else:
        note(f"Rebuilding {artifact.label} in {scratch}")
        result.files = compare_files(artifact, Store(scratch).obtain(job, {})[0])
    return result


def _job_from_sources(
    store: Store,
    artifact: Artifact,
    inputs: dict[str, Artifact],
    scratch: Path,
    result: Reproduction,
) -> Job | None:
    merge = artifact if artifact.stage == "merge" else inputs["merge"]
    keyed = (made.settings for made in (artifact, inputs.get("tokenizer")) if made)
    values = {**recorded_values(artifact.config, *keyed), "root": scratch}
    if adopted := (inputs.get("tokenizer") or artifact).inputs.get("tokenizer.dir"):
        values["tokenizer"]["dir"] = store.folder / adopted.label
    if artifact.stage == "train":
        _train_as_recorded(values, artifact)
    if missing := _missing_sources(merge):
        result.changed_sources += missing
        moved = None if artifact is merge else _same_corpus_elsewhere(store, merge)
        if moved is None:
            return None
        note(f"Reading the same corpus at its new place, as {moved.label} did.")
        merge = moved
    # The scratch workspace has none of the artifacts that a source may name.
    if artifact.stage == "merge" or missing or merge.inputs:
        values["corpus"] = _corpus_of(merge)
    models = _named_models(store, inputs, values)
    run = Run(typed_config(values), given=models)
    merging = merge_job(run.config, run.config.corpus)
    result.changed_sources += _changed_sources(merge, merging)
    if artifact.stage == "merge" and merging.key == merge.key:
        return merging
    run.given["merge"] = run.obtain(merging)[0]
    result.changed_sources += changed_rows(merge, run.need("merge"))
    return merging if artifact.stage == "merge" else stage_named(artifact.stage).prepare(run)


def _named_models(
    store: Store, inputs: dict[str, Artifact], values: dict[str, Any]
) -> dict[str, Artifact]:
    """The recorded parent and teacher, since what was typed, such as `latest`, may have moved.

    A published model is taken from the workspace's cache, to which `values` is then pointed.
    """
    for key in {"init_from", "teacher"} - inputs.keys():
        if values[key] and (fetched := fetched_path(values[key], store.cache_dir)).is_file():
            values[key] = str(fetched)
    return {key: inputs[key] for key in ("init_from", "teacher", "targets") if key in inputs}


def _train_as_recorded(values: dict[str, Any], train: Artifact) -> None:
    """Sums come out differently in the last bit when they are split differently."""
    metrics, trainer = TrainMetrics.of(train), values["trainer"]
    nodes = 1 if metrics.accelerator == "cpu" else trainer["num_nodes"]
    values["trainer"] = trainer | {
        "accelerator": metrics.accelerator,
        "num_nodes": nodes,
        "devices": metrics.devices // nodes,
        "threads": metrics.threads,
        "wandb_project": None,
        "mlflow_experiment": None,
    }


def _corpus_of(merge: Artifact) -> dict[str, Any]:
    """A merge for scoring reads fewer sources than its config names."""
    return merge.config["corpus"] | merge.settings["corpus"]


def _missing_sources(merge: Artifact) -> list[str]:
    corpus = _corpus_of(merge)
    paths = [source["path"] for split in SPLITS for source in corpus[split]]
    return [f"{path} is gone" for path in paths if not os.path.exists(path)]


def _same_corpus_elsewhere(store: Store, merge: Artifact) -> Artifact | None:
    for other in reversed(store.artifacts("merge")):
        is_same = all(
            MergeMetrics.of(other).splits[s].digest == MergeMetrics.of(merge).splits[s].digest
            for s in SPLITS
        )
        if is_same and not _missing_sources(other):
            return store.checked(other)
    return None


def _changed_sources(merge: Artifact, job: Job) -> list[str]:
    if merge.stage_version != job.version:
        return []  # Another version's digests of the same files differ.
    return [change.about_content() for change in changes(merge.content, job.content)]


def _look_at_sources(merge: Artifact, scratch: Path) -> list[str]:
    if missing := _missing_sources(merge):
        return missing
    config = typed_config({**merge.config, "root": scratch, "corpus": _corpus_of(merge)})
    try:
        return _changed_sources(merge, merge_job(config, config.corpus))
    except UserError as error:
        return [str(error)]


def _run_over_inputs(
    store: Store, artifact: Artifact, inputs: dict[str, Artifact], scratch: Path
) -> Run:
    values = recorded_values(artifact.config, artifact.settings)
    model = TrainedModel.of(store, inputs["train"]) if "train" in inputs else None
    if model_file := Origin.of(artifact).model_file:
        model = TrainedModel.named(store, model_file, "")
    held_out = {f"{split}_merge": inputs["merge"] for split in HELD_OUT if "merge" in inputs}
    config = typed_config({**values, "root": store.root})
    return Run(config, model, held_out | inputs, results_dir=scratch / "cache")


def _temporary_folder(store: Store) -> "tempfile.TemporaryDirectory[str]":
    """Beside the store where possible: it has room for a model, and every node can reach it."""
    cache = store.root / "cache"
    if os.access(store.root, os.W_OK):
        cache.mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(
        prefix="reproduce-", dir=cache if os.access(cache, os.W_OK) else None
    )
