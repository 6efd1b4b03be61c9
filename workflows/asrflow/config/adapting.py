"""The rules behind `auto` for a large parent and little speech, where low-rank weights train."""

from collections.abc import Mapping
from typing import Any

from asrflow.base.settings import Choice
from asrflow.config.recipe import CorpusFacts, Start, two_digits

_LEAST_WEIGHTS = 50e6
_MOST_HOURS = 50
_RANK = 32
# Of audio through the model. Two cores serve this much in about half an hour.
_HOURS_SERVED, _HOURS_SERVED_FOR_A_NEW_LANGUAGE = 3, 6
_LEAST_EPOCHS, _MOST_EPOCHS = 2, 12
_DROPOUTS = ("dropout", "dropout_pre_encoder", "dropout_att")


def choose_lora_rank(encoder: Mapping[str, Any], facts: CorpusFacts, is_converted: bool) -> Choice:
    """`is_converted` is for an offline parent that is made to stream."""
    key = "trainer.lora_rank"
    # A Conformer layer has about 24 square matrices' worth.
    if 24 * encoder["d_model"] ** 2 * encoder["n_layers"] < _LEAST_WEIGHTS:
        return Choice(key, 0, "so small a parent is tuned whole")
    if is_converted:
        return Choice(key, 0, "its convolutions must learn to stream")
    if facts.hours >= _MOST_HOURS:
        return Choice(key, 0, f"{facts} of speech can tune every weight")
    return Choice(key, _RANK, f"{facts} of speech needs to change little in so large a parent")


def choose_layers(encoder: Mapping[str, Any]) -> Choice:
    """For a language that is new to the parent."""
    layers = encoder["n_layers"]
    kept = layers - layers // 6
    reason = f"of the parent's {layers}, the top sixth serves its own languages"
    return Choice("model.encoder.n_layers", kept, reason)


def choose_dropout() -> list[Choice]:
    reason = "low-rank weights cannot learn so short a run by heart"
    return [Choice(f"model.encoder.{name}", 0.0, reason) for name in _DROPOUTS]


def choose_optimiser(start: Start) -> list[Choice]:
    if not start.learns_to_spell:
        return []
    return [
        Choice("model.optim.name", "muon", "low-rank weights learn a language sooner with it"),
        Choice("model.optim.weight_decay", 1e-3, "the run is short"),
    ]


def choose_max_steps(
    facts: CorpusFacts, batch_seconds: float, start: Start, effort: float
) -> Choice:
    hours, purpose = _HOURS_SERVED, "to adapt the parent"
    if start.learns_to_spell:
        hours, purpose = _HOURS_SERVED_FOR_A_NEW_LANGUAGE, "to learn a new output layer"
    scale = hours / _HOURS_SERVED
    epochs = effort * min(max(hours / facts.hours, scale * _LEAST_EPOCHS), scale * _MOST_EPOCHS)
    steps = max(1, int(two_digits(epochs * facts.seconds / batch_seconds)))
    return Choice("trainer.max_steps", steps, f"{epochs:.2g} epochs, {purpose}")


def choose_schedule(max_steps: int, start: Start) -> list[Choice]:
    lr, reason = 4e-4, "for low-rank weights"
    if start.learns_to_spell:
        lr, reason = 1e-3, "for low-rank weights that have much to learn"
    interval = min(-(-max_steps // 2), 2000)
    choices = [
        Choice("model.optim.lr", lr, reason),
        Choice("trainer.val_check_interval", interval, "a large model is slow to validate"),
    ]
    if start.has_new_head:
        steps = min(max_steps // 10, 1000)
        choices.append(Choice("trainer.freeze_encoder_steps", steps, "the new head learns first"))
    return choices
