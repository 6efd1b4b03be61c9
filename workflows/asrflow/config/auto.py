"""Replacing the training settings' `auto` values with the recipe's."""

from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from omegaconf import OmegaConf

from asrflow.acoustic.model.config import network_config
from asrflow.base.bundle import CONF_DIR
from asrflow.base.errors import UserError
from asrflow.base.settings import Choice
from asrflow.config import recipe
from asrflow.config.schema import Config, typed_config

_FREE_WHEN_FINE_TUNING = ("dropout", "dropout_pre_encoder", "dropout_att", "att_context_size")


@dataclass(frozen=True)
class Resolved:
    config: Config
    network: dict[str, Any]
    choices: list[Choice]


def resolve_training(
    config: Config, facts: recipe.CorpusFacts, parent: dict[str, Any] | None = None
) -> Resolved:
    """`parent` is the NeMo config of the model to fine-tune, which then gives the architecture."""
    raw, choices = config.model_dump(mode="json"), []

    def settle(choice: Choice) -> Any:
        *sections, name = choice.key.split(".")
        section = reduce(getitem, sections, raw)
        if section[name] == "auto":
            section[name] = choice.value
            choices.append(choice)
        return section[name]

    encoder = raw["model"]["encoder"]
    if parent:
        encoder = _inherit_encoder(encoder, parent["encoder"], str(config.init_from))
    elif "auto" in encoder.values():
        size = recipe.choose_size(facts, config.model.published_only)
        choices.append(size)
        preset = _encoder_of(size.value)
        encoder.update({name: preset[name] for name in encoder if encoder[name] == "auto"})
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
    network = network_config(resolved.model)
    if parent:
        network |= {"preprocessor": parent["preprocessor"], "encoder": encoder}
    return Resolved(resolved, network, choices)


def _reshapes_output(encoder: dict[str, Any]) -> bool:
    is_projected = encoder.get("feat_out", -1) not in (-1, encoder["d_model"])
    return is_projected or bool(encoder.get("reduction"))


def _encoder_of(preset: str) -> dict[str, Any]:
    """A size's own `encoder` values, over those of the files that it builds on."""
    own: Any = OmegaConf.to_container(OmegaConf.load(CONF_DIR / "model" / f"{preset}.yaml"))
    bases = [_encoder_of(base) for base in own.get("defaults", []) if base != "_self_"]
    return reduce(dict.__or__, [*bases, own["encoder"]])


def _inherit_encoder(asked: dict[str, Any], parent: dict[str, Any], ref: str) -> dict[str, Any]:
    defaults, encoder = _encoder_of("auto"), dict(parent)
    for name, value in asked.items():
        if value in (defaults[name], parent.get(name)):
            continue
        if name not in _FREE_WHEN_FINE_TUNING:
            raise UserError(
                f"model.encoder.{name} is {value}, but init_from={ref} has {parent.get(name)}, and "
                "the architecture comes from that model. Leave model and this key at auto."
            )
        encoder[name] = value
    return encoder
