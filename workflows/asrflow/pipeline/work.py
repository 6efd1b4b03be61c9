"""What a command asks for, in a form that a queued job or a sweep's trial can keep."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrflow.base.bundle import CONF_DIR
from asrflow.base.errors import UserError
from asrflow.base.files import read_json, write_json
from asrflow.config.compose import with_demo
from asrflow.config.overrides import override_key, paths_as_override, storable
from asrflow.config.schema import Config
from asrflow.pipeline.decoding.last_lm import with_last_lm
from asrflow.pipeline.graph import stage_named, stages_towards
from asrflow.pipeline.parents.choosing import with_chosen_parent
from asrflow.pipeline.parents.continuing import continued_config
from asrflow.pipeline.parents.worse import why_withheld
from asrflow.pipeline.pinned import pinned_config
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import NotBuilt, Run, StageResult
from asrflow.store.artifact import Artifact
from asrflow.store.refs import LATEST
from asrflow.store.store import Store

# The one command that is no stage's own.
WHOLE_RUN = "run"
_WHOLE_RUN_TARGETS = ("train", "lm", "evaluate", "export")
_WORK_FILE = "work.json"


@dataclass(frozen=True)
class Work:
    targets: tuple[str, ...]
    overrides: tuple[str, ...] = ()
    ref: str | None = None
    """The trained model to start from."""
    force: bool = False

    @classmethod
    def of(
        cls, command: str, overrides: Sequence[str], ref: str = LATEST, force: bool = False
    ) -> "Work":
        """What `asrflow COMMAND` does. Its file in `conf/command/` goes before the overrides."""
        overrides = storable(overrides)
        if command != WHOLE_RUN and stage_named(command).reads_audio:
            overrides = paths_as_override(f"{command}.paths", overrides)
        has_file = (CONF_DIR / "command" / f"{command}.yaml").is_file()
        words = (f"command={command}", *overrides) if has_file else tuple(overrides)
        if command == WHOLE_RUN:
            return cls(_WHOLE_RUN_TARGETS, words, None, force)
        stage = stage_named(command)
        return cls((command, *stage.followed_by), words, ref if stage.from_model else None, force)

    @property
    def reads_audio(self) -> bool:
        return any(stage_named(target).reads_audio for target in self.targets)

    def model(self, store: Store) -> TrainedModel:
        model = _model_from(store, self.ref or LATEST)
        if model.path.is_dir() and {"lm", "export"} & set(self.targets):
            raise UserError(
                f"--from {self.ref} is a model that only transformers can run, so it takes no LM "
                "and cannot be exported. Name a NeMo model or a Parakeet."
            )
        return model

    def new_run(self, asked: Config, builds: bool = True) -> Run:
        """`asked` is what the overrides compose to."""
        store, keys = Store(asked.root), [override_key(word) for word in self.overrides]
        if self.ref is None:
            config = with_chosen_parent(continued_config(asked, keys))
            return Run(config, builds=builds, force=self.force)
        model = self.model(store)
        config = pinned_config(model, asked, keys, ("text",) if self.reads_audio else ())
        if model.artifact is None and "evaluate" in self.targets:
            config = with_demo(config)
        lm = None
        if all(stage_named(target).uses_last_lm for target in self.targets):
            scores = "evaluate" in stages_towards(self.targets, config)
            config, lm = with_last_lm(store, model, config, asked, keys, scores)
        return _run_from(model, config, lm, keys, builds=builds, force=self.force)

    def shown_config(self, asked: Config) -> Config:
        """That of its run, as far as it can be told without downloading a parent."""
        if self.ref:
            return self.new_run(asked).config
        return with_demo(continued_config(asked, [*map(override_key, self.overrides)]))

    def finished_run(self, asked: Config) -> Run | None:
        """The run, if the store has all of it. Builds nothing."""
        try:
            return self.new_run(asked, builds=False).complete(self.targets)
        except NotBuilt:
            return None

    def save(self, folder: Path) -> None:
        work = {"targets": self.targets, "overrides": self.overrides, "from": self.ref}
        write_json(folder / _WORK_FILE, {**work, "force": self.force})

    @classmethod
    def load(cls, folder: Path) -> "Work":
        work = read_json(folder / _WORK_FILE)
        return cls(tuple(work["targets"]), tuple(work["overrides"]), work["from"], work["force"])


def run_to_transcribe(asked: Config, overrides: Sequence[str], ref: str) -> Run:
    """For `transcribe`, which is no stage: the model, its config and its last LM."""
    store, keys = Store(asked.root), [override_key(word) for word in overrides]
    model = _model_from(store, ref)
    config = pinned_config(model, asked, keys, ())
    config, lm = with_last_lm(store, model, config, asked, keys, scores=False)
    return _run_from(model, config, lm, keys)


def _model_from(store: Store, ref: str) -> TrainedModel:
    model = TrainedModel.named(store, ref, "--from ")
    if ref == LATEST and model.artifact and (why := why_withheld(store, model.artifact)):
        raise UserError(why)
    return model


def _run_from(
    model: TrainedModel, config: Config, lm: Artifact | None, keys: Sequence[str], **how: Any
) -> Run:
    # A name that has moved on to a newer model stays with it, unless it is asked for.
    named = Store(config.root).names().get(config.name, {}).get("train")
    gives_name = "name" in keys or bool(model.artifact and model.artifact.key == named)
    run = Run(config, model, gives_name=gives_name, **how)
    if lm:
        run.results["lm"] = StageResult(lm)
    return run
