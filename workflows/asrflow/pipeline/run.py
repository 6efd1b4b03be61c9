"""One pass through the stage graph with one config."""

import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from asrflow.base.console import format_table, note, warn
from asrflow.base.errors import UserError
from asrflow.base.files import replacing
from asrflow.base.results import Share
from asrflow.config.compose import file_values, with_demo
from asrflow.config.schema import Config
from asrflow.pipeline.graph import stage_named, stages_towards
from asrflow.pipeline.held_out import held_out_merge
from asrflow.pipeline.parents.mixing import refuse_domain_without_parent
from asrflow.pipeline.parents.parent import Parent, with_absolute_models
from asrflow.pipeline.parents.writing import is_unsettled, written_as_by
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.sources import with_lasting_refs
from asrflow.store.artifact import Artifact, Job
from asrflow.store.store import Store, is_key


@dataclass(frozen=True)
class StageResult:
    artifact: Artifact
    reused: bool = True
    seconds: float = 0.0

    def as_json(self) -> dict[str, Any]:
        return {
            "key": self.artifact.key,
            "path": str(self.artifact.path),
            "reused": self.reused,
            "metrics": self.artifact.metrics,
        }


class NotBuilt(Exception):
    """A run that may not build has come to a job with no artifact."""

    def __init__(self, job: Job) -> None:
        super().__init__(f"{job.stage} {job.key}")
        self.job = job


class Run:
    """Stages ask it for what they read, and it reuses or builds that.

    A run with a `model` starts from it, and never trains. What is `given`, under the labels of a
    record's inputs, is taken as it is. Unless it `builds`, what is missing raises `NotBuilt`.
    """

    def __init__(
        self,
        config: Config,
        model: TrainedModel | None = None,
        given: Mapping[str, Artifact] | None = None,
        *,
        builds: bool = True,
        gives_name: bool = True,
        force: bool = False,
        results_dir: Path | None = None,
    ) -> None:
        self.store = Store(config.root)
        self.config: Final = with_lasting_refs(config if model else _settled(config), self.store)
        self.given = dict(given or {})
        self.builds = builds
        self.runs_teacher = builds
        """False where the key of a training is all that is wanted of it."""
        self.results_dir = results_dir or config.cache_dir
        """Where what a model finds in each recording is kept, and reused from."""
        self.share: Share | None = None
        """The part of a stage's inference that is to be done, in place of building it."""
        self.targets: Sequence[str] = ()
        self.results: dict[str, StageResult] = {}
        self._model, self._gives_name, self._force = model, gives_name, force
        self._missing: dict[str, NotBuilt] = {}
        if model and model.artifact and model.merge and model.tokenizer:
            self.results["train"] = StageResult(model.artifact)
            self.given = {"merge": model.merge, "tokenizer": model.tokenizer} | self.given

    @property
    def cache_dir(self) -> Path:
        return self.config.cache_dir

    @property
    def model(self) -> TrainedModel:
        """The model that the run starts from, or else the one that its config trains."""
        return self._model or TrainedModel.of(self.store, self.need("train"))

    @property
    def model_file(self) -> TrainedModel | None:
        """The model that the run starts from, if it was trained elsewhere."""
        return self._model if self._model and not self._model.artifact else None

    @cached_property
    def parent(self) -> Parent:
        """The model that `init_from` names. Asking for it may download it."""
        if "init_from" in self.given:
            return Parent.of(self.given["init_from"])
        return Parent.named(self.store, str(self.config.init_from))

    def complete(self, targets: Sequence[str]) -> "Run":
        self.check_ahead(targets)
        for stage in self.stages_to_run():
            self.need(stage)
        return self

    def stages_to_run(self) -> Iterator[str]:
        """The targets, each judged once those before it are done."""
        for stage in map(stage_named, self.targets):
            if not (stage.is_withheld and stage.is_withheld(self)):
                yield stage.name

    def check_ahead(self, targets: Sequence[str]) -> None:
        """Set the targets, and refuse now what they would refuse after the training."""
        self.targets = targets
        if self._model is None and self.builds:
            for stage in map(stage_named, stages_towards(targets, self.config)):
                if stage.check_before_training:
                    stage.check_before_training(self)

    def need(self, name: str) -> Artifact:
        if name in self.results:
            return self.results[name].artifact
        if name in self.given:
            return self.given[name]
        if name in self._missing:
            raise self._missing[name]
        if self._model and name in stages_towards(["train"], self.config):
            if name == "merge" and self.config.corpus.train:
                return self.held_out("dev")["dev"]
            raise UserError(f"{self._model.path} has no {name} artifact in {self.store.folder}.")
        if self._model is None:
            refuse_domain_without_parent(self.config)
        try:
            return self.take(stage_named(name).prepare)
        except NotBuilt as missing:
            self._missing[name] = missing
            raise

    def take(self, prepare: Callable[["Run"], Job]) -> Artifact:
        """Make this job's artifact the run's result for its stage."""
        started = time.monotonic() - self._seconds_spent()
        artifact, reused = self.obtain(prepare(self))
        if refresh := stage_named(artifact.stage).refresh:
            artifact = refresh(self, artifact)
        seconds = time.monotonic() - self._seconds_spent() - started
        self.results[artifact.stage] = StageResult(artifact, reused, seconds)
        if self.builds:
            self.give_name(artifact)
        return artifact

    def held_out(self, *splits: str) -> dict[str, Artifact]:
        """For dev or test, the merge that holds it. Empty for a model file with no corpus."""
        if self._model is None:
            merge = self.need("merge")
            return {split: self.given.get(f"{split}_merge", merge) for split in splits}
        for split in splits:
            if f"{split}_merge" not in self.given:
                found = held_out_merge(self.config, split, self._model.merge)
                if found is None:
                    return {}
                if isinstance(found, Job):
                    found = self.obtain(found)[0]
                self.given[f"{split}_merge"] = found
        return {split: self.given[f"{split}_merge"] for split in splits}

    def obtain(self, job: Job) -> tuple[Artifact, bool]:
        """The job's artifact, and whether it was there already."""
        if found := self.store.find(job.stage, job.key):
            if job.after_publishing and self.builds:
                job.after_publishing()
            return found, True
        if not self.builds:
            raise NotBuilt(job)
        if job.choices:
            rows = [(choice.key, choice.value, choice.reason) for choice in job.choices]
            note(format_table((f"auto, for {job.stage}", "value", "why"), rows) + "\n")
        recorded = self.config.model_dump(mode="json")
        if job.stage == "train":
            recorded["conf_files"]["values"] = file_values(self.config)
        return self.store.obtain(job, recorded)

    def as_json(self) -> dict[str, Any]:
        return {stage: result.as_json() for stage, result in self.results.items()}

    def give_name(self, artifact: Artifact) -> None:
        if not self._gives_name:
            return
        try:
            if folder := stage_named(artifact.stage).linked_from:
                self._link(self.config.root / folder / self.config.name, artifact)
            if self._model and self._model.artifact:
                self.store.give_name(self.config.name, self._model.artifact)
            self.store.give_name(self.config.name, artifact)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EROFS):
                raise
            self._gives_name = False
            note(f"The workspace is read-only, so name={self.config.name} is not recorded.")

    def _link(self, link: Path, artifact: Artifact) -> None:
        target = Path(os.path.relpath(artifact.path.resolve(), link.parent.resolve()))
        if not link.is_symlink() and link.exists():
            warn(f"{link} exists and is left alone; the {artifact.stage} is in {artifact.path}.")
        elif link.is_symlink() and not (self._force or _is_ours(link, target)):
            raise UserError(
                f"name={self.config.name} would replace {link}, your link to {link.readlink()}. "
                "Choose another name, or replace it with --force."
            )
        elif not link.is_symlink() or link.readlink() != target:
            with replacing(link) as scratch:
                scratch.symlink_to(target)

    def _seconds_spent(self) -> float:
        return sum(result.seconds for result in self.results.values())


def _settled(config: Config) -> Config:
    """Of a run that trains: with its corpus, and the way in which its parent writes."""
    config = with_absolute_models(with_demo(config))
    if not is_unsettled(config):
        return config
    parent = Parent.named(Store(config.root), str(config.init_from))
    return written_as_by(parent.info.pieces, config)


def _is_ours(link: Path, target: Path) -> bool:
    """Whether it leads into the folder of the same stage, or did before the store was moved."""
    leads_to = link.readlink()
    is_stale = leads_to.parent.name == target.parent.name and not link.exists()
    return is_key(leads_to.name) and (leads_to.parent == target.parent or is_stale)
