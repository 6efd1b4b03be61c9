"""`--from REF`: runs that start from a trained model and can never train another."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.base.files import digest_file
from asrflow.base.rows import merged_manifest
from asrflow.config.overrides import override_key
from asrflow.config.recorded import recorded_values
from asrflow.config.schema import Config, typed_config
from asrflow.pipeline.held_out import for_model_file, for_trained_model
from asrflow.pipeline.run import Run, StageResult
from asrflow.store.artifact import Artifact
from asrflow.store.refs import resolve
from asrflow.store.store import Store

MODEL_FILE = "model.nemo"
_FREE = (
    *("corpus.dev", "corpus.test", "corpus.max_bad_fraction"),
    *("lm", "decoding", "export", "root", "name"),
)
# A file brings no record of its corpus, or of how its transcripts were written.
_FREE_FOR_A_FILE = ("corpus", "text", "lm", "decoding", "export", "root", "name")
_HOW_IT_RUNS = ("hydra", "slurm")
_UP_TO_TRAINING = ("merge", "shard", "tokenizer", "train")


@dataclass(frozen=True)
class TrainedModel:
    """A `.nemo` file. The artifacts are None for one that was not trained in this workspace."""

    path: Path
    digest: str
    artifact: Artifact | None = None
    tokenizer: Artifact | None = None
    merge: Artifact | None = None

    @classmethod
    def of(cls, store: Store, train: Artifact) -> "TrainedModel":
        sources = (store.input_of(train, "tokenizer"), store.input_of(train, "merge"))
        return cls(train.path / MODEL_FILE, train.digest(MODEL_FILE), train, *sources)

    @property
    def ref(self) -> str:
        """A REF that will always mean this model."""
        return f"train/{self.artifact.key}" if self.artifact else str(self.path)


class PinnedRun(Run):
    def __init__(self, config: Config, model: TrainedModel, renames: bool = False) -> None:
        super().__init__(config)
        self.model = model
        self._held_out: dict[str, Artifact] = {}
        named_model = self.store.names().get(config.name, {}).get("train")
        # A name that has moved on to a newer model stays with it, unless it is asked for.
        self._gives_names = renames or bool(model.artifact and model.artifact.key == named_model)
        if model.artifact:
            self.results["train"] = StageResult(model.artifact, reused=True, seconds=0.0)

    def need(self, stage: str) -> Artifact:
        if stage not in _UP_TO_TRAINING:
            return super().need(stage)
        model = self.model
        if stage == "merge" and model.merge is None and self.config.corpus.train:
            return self.held_out("dev")
        made = {"merge": model.merge, "tokenizer": model.tokenizer, "train": model.artifact}
        if (artifact := made.get(stage)) is None:
            raise UserError(f"{model.path} has no {stage} artifact in {self.store.folder}.")
        return artifact

    def held_out(self, split: str) -> Artifact:
        if split not in self._held_out:
            merge = self.model.merge
            found = for_trained_model(self, split, merge) if merge else for_model_file(self, split)
            self._held_out[split] = found
        return self._held_out[split]

    def give_name(self, artifact: Artifact) -> None:
        if self._gives_names:
            for named in filter(None, (self.model.artifact, artifact)):
                super().give_name(named)


def model_of(run: Run) -> TrainedModel:
    """The pinned model; in any other run, the one that its config trains."""
    if isinstance(run, PinnedRun):
        return run.model
    return TrainedModel.of(run.store, run.need("train"))


def scoring_split(run: Run, split: str) -> tuple[Artifact, Path]:
    """The merge that holds this run's dev or test set, and the manifest, which may be empty."""
    merge = run.held_out(split) if hasattr(run, "held_out") else run.need("merge")
    return merge, merged_manifest(merge.path, split)


def find_model(store: Store, ref: str) -> TrainedModel:
    path = Path(os.path.abspath(os.path.expanduser(ref)))
    if path.suffix != ".nemo":
        return TrainedModel.of(store, resolve(store, ref, "train"))
    if not path.is_file():
        raise UserError(f"--from {ref}: there is no such file. Check the path.")
    folder = path.resolve().parent
    if folder.parent == (store.folder / "train").resolve() and path.resolve().name == MODEL_FILE:
        return TrainedModel.of(store, resolve(store, f"train/{folder.name}"))
    return TrainedModel(path, digest_file(path))


def pinned_run(ref: str, asked: Config, overrides: Sequence[str]) -> PinnedRun:
    """A run with the model's recorded config, but for what `overrides` changed in `asked`."""
    model = find_model(Store(asked.root), ref)
    keys = [key for key in map(override_key, overrides) if not _within(key, _HOW_IT_RUNS)]
    free = _FREE if model.artifact else _FREE_FOR_A_FILE
    if refused := [key for key in keys if not _within(key, free)]:
        raise UserError(
            f"{', '.join(refused)} cannot be changed here, since the model ({model.ref}) is "
            f"already trained. What can: {', '.join(free)}. "
            "To train with other settings, give them to `asrflow train` or `asrflow run`."
        )
    if model.artifact is None:
        return PinnedRun(asked, model, renames="name" in keys)
    wanted = asked.model_dump(mode="json")
    values = copy.deepcopy(recorded_values(model.artifact))
    for key in ("root", "slurm", *keys):
        _copy_value(key.split("."), wanted, values)
    return PinnedRun(typed_config(values), model, renames="name" in keys)


def _within(key: str, sections: Sequence[str]) -> bool:
    return any(f"{key.replace('/', '.')}.".startswith(f"{section}.") for section in sections)


def _copy_value(path: Sequence[str], source: dict[str, Any], target: dict[str, Any]) -> None:
    name, *rest = path
    if rest and isinstance(source.get(name), dict) and isinstance(target.get(name), dict):
        _copy_value(rest, source[name], target[name])
    elif name in source:
        target[name] = source[name]
