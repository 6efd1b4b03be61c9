"""Tracing a model into an ONNX graph with dynamic batch and time."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf

from asrflow.base.errors import UserError

_TRACED_LENGTHS = (256, 181)
_MEASURED_FRAMES = 512


def describe_model(model: Any) -> dict[str, Any]:
    """The fields of `export.facts.ModelFacts`."""
    subsampling = _subsampling_factor(model)
    positions = _positions(model)
    return {
        "model_class": type(model).__name__,
        "config": OmegaConf.to_container(model.cfg),
        "pieces": _pieces(model),
        "subsampling_factor": subsampling,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "longest_seconds": positions and round(positions * subsampling * _frame_seconds(model), 2),
    }


def cover_seconds(model: Any, seconds: float) -> None:
    """Grow a short table of positions now: PyTorch does so on demand, but a graph cannot."""
    if positions := _positions(model):
        needed = math.ceil(seconds / _frame_seconds(model) / _subsampling_factor(model)) + 8
        model.encoder.set_max_audio_length(max(positions, needed))


def trace_graph(model: Any, path: Path, opset: int) -> None:
    """NeMo swaps modules in place for this, so `model` is no reference for the graph afterwards."""
    try:
        model.export(
            str(path), input_example=_example(model, _TRACED_LENGTHS), onnx_opset_version=opset
        )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(
            f"PyTorch cannot write this model with export.opset={opset}; try another. "
            f"It says: {str(error).splitlines()[0]}"
        ) from error


def spell(model: Any, word: str) -> list[int] | None:
    """The ids that stand for `word` in the model's output; None if it cannot write the word."""
    if hasattr(model, "tokenizer"):
        ids = model.tokenizer.text_to_ids(word)
        return ids if ids and model.tokenizer.ids_to_text(ids).replace(" ", "") == word else None
    characters = list(model.decoder.vocabulary)
    return [*map(characters.index, word)] if set(word) <= set(characters) else None


def _pieces(model: Any) -> list[str]:
    """The decoder's own list is not in the order of the ids for a WordPiece model."""
    if not hasattr(model, "tokenizer"):
        return list(model.decoder.vocabulary)
    return model.tokenizer.ids_to_tokens(list(range(len(model.decoder.vocabulary))))


def _example(model: Any, lengths: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
    shape = (len(lengths), model.encoder._feat_in, max(lengths))
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)), torch.tensor(lengths)


def _subsampling_factor(model: Any) -> int:
    """Measured, since convolutional encoders state none."""
    features, lengths = _example(model, [_MEASURED_FRAMES])
    with torch.no_grad():
        frames = model.encoder(audio_signal=features, length=lengths)[1]
    return round(_MEASURED_FRAMES / int(frames[0]))


def _frame_seconds(model: Any) -> float:
    return model.cfg.preprocessor.get("window_stride", 0.01)


def _positions(model: Any) -> int | None:
    if getattr(model.encoder, "self_attention_model", None) not in ("rel_pos", "abs_pos"):
        return None
    return model.encoder.max_audio_length
