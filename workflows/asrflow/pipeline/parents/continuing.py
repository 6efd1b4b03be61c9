"""`continue_from=REF`: a finished model's own config, set to train that model further."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from asrflow.acoustic.training.metrics import TrainMetrics
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.console import note
from asrflow.base.errors import UserError
from asrflow.base.settings import dotted_items
from asrflow.config.auto import model_preset
from asrflow.config.compose import file_values, shipped_values
from asrflow.config.overrides import is_within
from asrflow.config.recipe import Start
from asrflow.config.recorded import edited_keys, overlaid, recorded_values
from asrflow.config.schema import HOW_IT_RUNS, Config, typed_config
from asrflow.pipeline.refs import resolve_ref
from asrflow.store.artifact import Artifact
from asrflow.store.store import Store
from asrflow.tokenizer.metrics import TokenizerMetrics

_ARCHITECTURE = ("model.encoder", "model.preprocessor", "model.size", "model.head")
_REMEDY = "To start from its weights with another {}, use init_from in place of continue_from."


def continued_config(asked: Config, typed_keys: Sequence[str]) -> Config:
    """The recorded config with `auto` as it was chosen, but for the schedule and what was typed."""
    if not asked.continue_from or is_continued(asked):
        return asked
    if "init_from" in typed_keys and asked.init_from:
        raise UserError("init_from and continue_from both name the model to start from. Give one.")
    store = Store(asked.root)
    train = finished_model(store, asked.continue_from)
    merge, tokenizer = (store.input_of(train, stage) for stage in ("merge", "tokenizer"))
    keyed = (each.settings for each in (train, merge))
    values = recorded_values(train.config, *keyed)
    recorded, keys = typed_config(values), _changed_keys(asked, typed_keys)
    _refuse_another_model(asked, keys, recorded, train, tokenizer)
    edited = [key for key in edited_keys(recorded, asked) if not is_within(key, HOW_IT_RUNS)]
    if ignored := sorted(key for key in edited if not is_within(key, keys)):
        note(
            f"conf/ has changed {', '.join(ignored)} since {train.label} was trained. "
            "continue_from keeps to the model's own values, unless you type others."
        )
    _start_anew(values, recorded, asked, keys)
    values |= {"init_from": train.label, "continue_from": train.label}
    if (targets := store.peek_input(train, "targets")) and "teacher" in targets.inputs:
        values["teacher"] = targets.inputs["teacher"].label  # `latest` has moved since
    # The other settings would only say how that tokenizer was built.
    values["tokenizer"] |= {"dir": tokenizer.label, "vocab_size": "auto", "data_file": []}
    fixed = ("init_from", "continue_from", "tokenizer", *_ARCHITECTURE)
    keys = [key for key in keys if not is_within(key, fixed) or _is_free(key)]
    return overlaid(
        typed_config(values), asked, ("name", "effort", "score_parent", *HOW_IT_RUNS, *keys)
    )


def is_continued(config: Config) -> bool:
    """Whether `continued_config` has made it, as for a record or a queued job."""
    return bool(config.tokenizer.dir and config.continue_from == config.init_from is not None)


def finished_model(store: Store, ref: str) -> Artifact:
    found = resolve_ref(store, ref, "train", "continue_from=", downloads=False)
    if not isinstance(found, Artifact):
        raise UserError(
            f"continue_from={ref} is no model of this workspace, so there is no record of its "
            f"corpus and recipe. Name its workspace with root=DIR, or use init_from={ref}."
        )
    return found


def _is_free(key: str) -> bool:
    """Of the settings of the network, those that leave its weights as they are."""
    return any(word in key for word in ("dropout", "dither", "att_context_size"))


def _changed_keys(asked: Config, typed_keys: Sequence[str]) -> list[str]:
    """The settings that were typed, with those that a typed preset stands for."""
    keys = [key for key in typed_keys if key != "model"]
    if "model" in typed_keys:
        keys += _ARCHITECTURE
    if {"experiment", "command"} & {*typed_keys}:
        shipped, files = dict(dotted_items(shipped_values())), file_values(asked)
        defaults = dict(dotted_items(typed_config(shipped_values()).settings()))
        keys += [
            key
            for key, value in dotted_items(asked.settings())
            if value != defaults.get(key) and files.get(key) == shipped.get(key)
        ]
    return keys


def _refuse_another_model(
    asked: Config, keys: Sequence[str], recorded: Config, train: Artifact, tokenizer: Artifact
) -> None:
    as_typed = dict(dotted_items(recorded.settings()))
    as_built = dict(dotted_items(train.settings))
    as_built["tokenizer.vocab_size"] = TokenizerMetrics.of(tokenizer).vocab_size
    for key, value in dotted_items(asked.settings()):
        if not is_within(key, keys) or value in ("auto", as_typed.get(key), as_built.get(key)):
            continue
        if is_within(key, ("tokenizer",)) and not is_within(key, HOW_IT_RUNS):
            part = "tokenizer"
        elif is_within(key, _ARCHITECTURE) and not _is_free(key):
            part = "architecture"
        else:
            continue
        raise UserError(
            f"{key} is {value}, but continue_from={asked.continue_from} keeps that model's {part}. "
            + _REMEDY.format(part)
        )


def _start_anew(
    values: dict[str, Any], recorded: Config, asked: Config, keys: Sequence[str]
) -> None:
    """Leave the schedule to `auto`, and the architecture to the model's file."""
    unsized = model_preset(recorded, "auto")
    values["model"] |= {name: unsized[name] for name in ("size", "encoder", "preprocessor")}
    values["trainer"] |= dict.fromkeys(("max_steps", "val_check_interval"), "auto")
    values["trainer"] |= {"freeze_encoder_steps": "auto", "max_epochs": None}
    values["trainer"]["compare_with_start"] = "auto"
    values["augment"]["unmasked_steps"] = "auto"
    optim = values["model"]["optim"]
    optim["lr"] = optim["sched"]["warmup_steps"] = "auto"
    if "model.optim.name" in keys and asked.model.optim.name != optim["name"]:
        optim["weight_decay"] = "auto"
    if "batch.scale" in keys and asked.batch.scale != recorded.batch.scale:
        values["batch"]["seconds"] = "auto"


@dataclass(frozen=True)
class Continuation:
    """What the train stage takes over from the earlier run."""

    earlier: Artifact

    @classmethod
    def of(cls, config: Config, parent: Artifact | None) -> Self | None:
        return cls(parent) if config.continue_from and parent else None

    @property
    def start(self) -> Start:
        settings = self.earlier.settings
        steps, rate = settings["trainer"]["max_steps"], settings["model"]["optim"]["lr"]
        return Start(has_parent=True, earlier_steps=steps, earlier_rate=rate)

    @property
    def steps_before(self) -> int:
        """Those of all the runs that this one continues."""
        metrics = TrainMetrics.of(self.earlier)
        return metrics.steps_before + metrics.steps

    def optimiser_file(self, optimiser: str) -> tuple[Path | None, str]:
        """The earlier run's moments if they suit this optimiser, and a line that says so."""
        path = RunFolder(self.earlier.path).optimiser
        earlier = self.earlier.settings["model"]["optim"].get("name", "adamw")
        if path.name not in self.earlier.files:
            return None, "the optimiser starts afresh, since that run did not keep its state"
        if optimiser != earlier:
            return None, f"{optimiser} starts afresh, since that run had {earlier}"
        return path, "with its optimiser's state"
