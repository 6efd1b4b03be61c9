"""Replacing the training settings' `auto` values with the recipe's."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem
from typing import Any

from asrflow.acoustic.model.config import network_config
from asrflow.acoustic.settings import ModelSettings
from asrflow.base.errors import UserError
from asrflow.base.settings import Choice
from asrflow.config import adapting, recipe
from asrflow.config.compose import shipped_values
from asrflow.config.schema import Config, typed_config

_FREE_WHEN_FINE_TUNING = (
    *("dropout", "dropout_pre_encoder", "dropout_emb", "dropout_att"),
    *("att_context_size", "dither"),
)
# What turns an offline parent into a streaming model.
_FREE_WHEN_STREAMING = (
    "att_context_style",
    "causal_downsampling",
    "conv_context_size",
    "normalize",
)
# What `auto` comes to, unsaid, where no rule for a parent applies.
_WITHOUT_A_RULE = {
    "freeze_layers": 0,
    "lora_rank": 0,
    "freeze_batch_norm": False,
    "compare_with_start": False,
}


@dataclass(frozen=True)
class Resolved:
    config: Config
    network: dict[str, Any]
    choices: list[Choice]


def resolve_training(
    config: Config,
    facts: recipe.CorpusFacts,
    parent: dict[str, Any] | None = None,
    start: recipe.Start | None = None,
) -> Resolved:
    """`parent` is the NeMo config of the model to fine-tune, which then gives the architecture."""
    start = start or recipe.Start(has_parent=bool(parent))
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
    is_offline = parent and parent["encoder"].get("att_context_style") != "chunked_limited"
    if is_converted := bool(is_offline and _streams(config)):
        _require_convertible(config, encoder)
        if model.encoder.att_context_size == "auto":
            choices.append(lookaheads := recipe.choose_lookaheads(encoder))
            encoder["att_context_size"] = lookaheads.value
            encoder.pop("att_context_probs", None)
    is_low_rank = False
    if parent and not start.earlier_steps:
        is_low_rank = bool(settle(adapting.choose_lora_rank(encoder, facts, is_converted)))
        # A model that is made to stream has other activations than its parent.
        if not is_converted:
            settle(Choice("trainer.freeze_batch_norm", True, "small batches would spoil it"))
    if is_low_rank:
        layers = [adapting.choose_layers(encoder)] if start.is_new_language else []
        for choice in (*layers, *adapting.choose_dropout()):
            if raw["model"]["encoder"][name := choice.key.rpartition(".")[2]] == "auto":
                encoder[name] = choice.value
                choices.append(choice)
    if parent and encoder["n_layers"] < parent["encoder"]["n_layers"]:
        start = replace(start, has_new_head=True)
    if parent and not start.learns_to_spell:
        settle(Choice("trainer.compare_with_start", True, "the starting model knows this task"))
    for name, plain in _WITHOUT_A_RULE.items():
        if raw["trainer"][name] == "auto":
            raw["trainer"][name] = plain
    _require_trainable(raw["trainer"], encoder, bool(parent))
    seconds = settle(recipe.choose_batch_seconds(facts, config.batch.scale))
    for choice in adapting.choose_optimiser(start) if is_low_rank else []:
        settle(choice)
    optimiser = settle(recipe.choose_optimiser(encoder["d_model"], start))
    settle(recipe.choose_weight_decay(optimiser))
    shape = encoder["d_model"], encoder["n_layers"]
    if settle(recipe.choose_interctc_weight(*shape, start)) and _reshapes_output(encoder):
        raise UserError(
            f"the decoder of init_from={config.init_from} cannot read the encoder's middle layer, "
            "which has another width or frame rate than its last. Set trainer.interctc_weight=0."
        )
    speeds = settle(recipe.choose_speeds(facts))
    if epochs := config.trainer.max_epochs:
        asked, of_epochs = config.trainer.max_steps, recipe.steps_of(epochs, facts, seconds, speeds)
        if asked == "auto" or of_epochs.value < asked:
            raw["trainer"]["max_steps"] = "auto"
            settle(of_epochs)
    if is_low_rank:
        steps = settle(adapting.choose_max_steps(facts, seconds, start, config.effort))
        for choice in adapting.choose_schedule(steps, start):
            settle(choice)
    steps = settle(recipe.choose_max_steps(facts, seconds, start, optimiser, config.effort))
    settle(recipe.choose_head_steps(steps, start))
    settle(recipe.choose_peak_rate(*shape, seconds, start, config.batch.scale))
    warmup = settle(recipe.choose_warmup(steps))
    settle(recipe.choose_validation_interval(steps))
    settle(recipe.choose_unmasked_steps(facts, steps, start))
    settle(recipe.choose_distortion(facts, steps * seconds / facts.seconds, start))
    for choice in recipe.choose_spec_augment(facts):
        settle(choice)
    if warmup > steps:
        raise UserError(
            f"model.optim.sched.warmup_steps={warmup} is longer than the run "
            f"(trainer.max_steps={steps}), so the learning rate would never reach its peak. "
            "Shorten it, or leave it at auto."
        )
    resolved = typed_config(raw)
    network = network_config(resolved.model) | inherited
    if config.trainer.feature_mean is not None:
        if network["preprocessor"].get("normalize") in ("per_feature", "all_features"):
            raise UserError(
                "trainer.feature_mean is for features that are not normalised. Leave it at null, "
                "or set model.preprocessor.normalize=NA."
            )
        network["spec_augment"]["mask_value"] = config.trainer.feature_mean
    return Resolved(resolved, network, choices)


def _require_trainable(trainer: dict[str, Any], encoder: dict[str, Any], has_parent: bool) -> None:
    if trainer["freeze_layers"] >= encoder["n_layers"]:
        raise UserError(
            f"trainer.freeze_layers={trainer['freeze_layers']} leaves none of the encoder's "
            f"{encoder['n_layers']} layers to train. Lower it, or use trainer.freeze_encoder_steps."
        )
    if trainer["lora_rank"] and not has_parent:
        raise UserError(
            f"trainer.lora_rank={trainer['lora_rank']} adapts a trained model, and there is "
            "none. Give init_from, or leave it at auto."
        )


def _require_convertible(config: Config, encoder: dict[str, Any]) -> None:
    usable = {
        "subsampling": ("striding", "dw_striding"),
        "self_attention_model": ("rel_pos", "abs_pos"),
        "reduction": (None,),
    }
    for name, values in usable.items():
        if encoder.get(name, values[0]) not in values:
            raise UserError(
                f"init_from={config.init_from} has {name}={encoder[name]}, which cannot be made "
                "to stream. Start from another model, or leave experiment=streaming out."
            )


def _is_chunked(context: Any) -> bool:
    """A size's own context reaches equally far to each side, which no chunk does."""
    return isinstance(context[0], list) or context[0] != context[1]


def _streams(config: Config) -> bool:
    return config.model.encoder.att_context_style == "chunked_limited"


def sized_model(
    config: Config, facts: recipe.CorpusFacts | None
) -> tuple[ModelSettings, list[Choice]]:
    """The model with the encoder of `model.size`, or else of the size that suits these facts."""
    raw, choices = config.model_dump(mode="json"), []
    named, unsized = config.model.size in config.conf_files.models, model_preset(config, "auto")
    if named and config.model.size != "auto" and "auto" in raw["model"]["encoder"].values():
        _take_size(
            raw["model"], model_preset(config, "auto"), model_preset(config, config.model.size)
        )
    if facts and "auto" in raw["model"]["encoder"].values():
        size = recipe.choose_size(facts, config.model.published_only, config.effort)
        choices.append(size)
        _take_size(raw["model"], unsized, model_preset(config, size.value))
        if unset := [name for name, value in raw["model"]["encoder"].items() if value == "auto"]:
            raise UserError(
                f"conf/model/{size.value}.yaml gives model.encoder.{unset[0]} no value."
            )
    if facts and _streams(config) and not _is_chunked(raw["model"]["encoder"]["att_context_size"]):
        choices.append(lookaheads := recipe.choose_lookaheads(raw["model"]["encoder"]))
        raw["model"]["encoder"]["att_context_size"] = lookaheads.value
    return typed_config(raw).model, choices


def model_preset(config: Config, size: str) -> dict[str, Any]:
    return config.conf_files.models.get(size) or shipped_values(f"model/{size}")["model"]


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
    defaults, values = model_preset(config, "auto")[section], dict(parent)
    free = (*_FREE_WHEN_FINE_TUNING, *(_FREE_WHEN_STREAMING if _streams(config) else ()))
    for name, value in asked.items():
        if value in (defaults[name], parent.get(name)):
            continue
        keeps_lower_layers = name == "n_layers" and value < parent[name]
        if name not in free and not keeps_lower_layers:
            raise UserError(
                f"model.{section}.{name} is {value}, but init_from={config.init_from} has "
                f"{parent.get(name)}, and the architecture comes from that model. Leave model and "
                "this key at their defaults."
            )
        values[name] = value
        if name == "att_context_size":
            values.pop("att_context_probs", None)  # they were those of the parent's contexts
    return values
