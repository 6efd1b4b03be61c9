"""Replacing the training settings' `auto` values with the recipe's."""

from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from asrflow.acoustic.model.config import network_config
from asrflow.acoustic.settings import ModelSettings
from asrflow.base.errors import UserError
from asrflow.base.settings import Choice
from asrflow.config import recipe
from asrflow.config.compose import shipped_values
from asrflow.config.schema import Config, typed_config

_FREE_WHEN_FINE_TUNING = (
    "dropout",
    "dropout_pre_encoder",
    "dropout_emb",
    "dropout_att",
    "att_context_size",
    "dither",
)


@dataclass(frozen=True)
class Resolved:
    config: Config
    network: dict[str, Any]
    choices: list[Choice]


def resolve_training(
    config: Config, facts: recipe.CorpusFacts, parent: dict[str, Any] | None = None
) -> Resolved:
    """`parent` is the NeMo config of the model to fine-tune, which then gives the architecture."""
    model, choices = sized_model(config, None if parent else facts)
    raw = config.model_dump(mode="json") | {"model": model.model_dump(mode="json")}

    def settle(choice: Choice) -> Any:
        *sections, name = choice.key.split(".")
        section = reduce(getitem, sections, raw)
        if section[name] == "auto":
            section[name] = choice.value
            choices.append(choice)
        return section[name]

    inherited = {
        section: _inherit(config, section, raw["model"][section], values)
        for section, values in (parent or {}).items()
        if section in ("preprocessor", "encoder")
    }
    encoder = inherited.get("encoder", raw["model"]["encoder"])
    seconds = settle(recipe.choose_batch_seconds(facts))
    optimiser = settle(recipe.choose_optimiser(encoder["d_model"], bool(parent)))
    settle(recipe.choose_weight_decay(optimiser))
    shape = encoder["d_model"], encoder["n_layers"]
    if settle(recipe.choose_interctc_weight(*shape, bool(parent))) and _reshapes_output(encoder):
        raise UserError(
            f"the decoder of init_from={config.init_from} cannot read the encoder's middle layer, "
            "which has another width or frame rate than its last. Set trainer.interctc_weight=0."
        )
    steps = settle(recipe.choose_max_steps(facts, seconds, bool(parent), optimiser))
    settle(recipe.choose_peak_rate(*shape, seconds, bool(parent)))
    warmup = settle(recipe.choose_warmup(steps))
    settle(recipe.choose_validation_interval(steps))
    settle(recipe.choose_speeds(facts))
    for choice in recipe.choose_spec_augment(facts):
        settle(choice)
    if warmup > steps:
        raise UserError(
            f"model.optim.sched.warmup_steps={warmup} is longer than the run "
            f"(trainer.max_steps={steps}), so the learning rate would never reach its peak. "
            "Shorten it, or leave it at auto."
        )
    resolved = typed_config(raw)
    return Resolved(resolved, network_config(resolved.model) | inherited, choices)


def sized_model(
    config: Config, facts: recipe.CorpusFacts | None
) -> tuple[ModelSettings, list[Choice]]:
    """The model with the encoder of `model.size`, or else of the size that suits these facts."""
    raw, choices = config.model_dump(mode="json"), []
    named = config.conf_files and config.model.size in config.conf_files.models
    if named and config.model.size != "auto" and "auto" in raw["model"]["encoder"].values():
        _take_size(raw["model"], _preset(config, "auto"), _preset(config, config.model.size))
    if facts and "auto" in raw["model"]["encoder"].values():
        choices.append(size := recipe.choose_size(facts, config.model.published_only))
        _take_size(raw["model"], _preset(config, "auto"), _preset(config, size.value))
        if unset := [name for name, value in raw["model"]["encoder"].items() if value == "auto"]:
            raise UserError(
                f"conf/model/{size.value}.yaml gives model.encoder.{unset[0]} no value."
            )
    return typed_config(raw).model, choices


def _preset(config: Config, size: str) -> dict[str, Any]:
    own = config.conf_files.models.get(size) if config.conf_files else None
    return own or shipped_values(f"model/{size}")["model"]


def _take_size(asked: dict[str, Any], unsized: dict[str, Any], sized: dict[str, Any]) -> None:
    """Each value that is still `auto`, or still that of `model=auto`, becomes the size's."""
    for name, value in sized.items():
        if isinstance(value, dict) and isinstance(asked.get(name), dict):
            _take_size(asked[name], unsized.get(name, {}), value)
        elif asked.get(name) in ("auto", unsized.get(name)):
            asked[name] = value


def _reshapes_output(encoder: dict[str, Any]) -> bool:
    is_projected = encoder.get("feat_out", -1) not in (-1, encoder["d_model"])
    return is_projected or bool(encoder.get("reduction"))


def _inherit(
    config: Config, section: str, asked: dict[str, Any], parent: dict[str, Any]
) -> dict[str, Any]:
    defaults, values = _preset(config, "auto")[section], dict(parent)
    for name, value in asked.items():
        if value in (defaults[name], parent.get(name)):
            continue
        if name not in _FREE_WHEN_FINE_TUNING:
            raise UserError(
                f"model.{section}.{name} is {value}, but init_from={config.init_from} has "
                f"{parent.get(name)}, and the architecture comes from that model. Leave model and "
                "this key at their defaults."
            )
        values[name] = value
    return values
