"""Tracing a model into an ONNX graph with dynamic batch and time."""

import math
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf

from asrflow.acoustic.model.model import AcousticModel
from asrflow.base.errors import UserError

_TRACED_LENGTHS = (256, 181)


def describe_model(model: AcousticModel) -> dict[str, Any]:
    """The fields of `export.facts.ModelFacts`."""
    positions = _positions(model)
    return {
        "model_class": type(model.nemo).__name__,
        "config": OmegaConf.to_container(model.nemo.cfg),
        "pieces": model.pieces,
        "subsampling_factor": model.subsampling_factor,
        "parameters": model.parameter_count,
        "longest_seconds": positions and round(positions * model.frame_seconds, 2),
    }


def cover_seconds(model: AcousticModel, seconds: float) -> None:
    """Grow a short table of positions now: PyTorch does so on demand, but a graph cannot."""
    if positions := _positions(model):
        needed = math.ceil(seconds / model.frame_seconds) + 8
        model.encoder.set_max_audio_length(max(positions, needed))


def trace_graph(model: AcousticModel, path: Path, opset: int) -> None:
    """NeMo swaps modules in place for this, so `model` is no reference for the graph afterwards."""
    shape = (len(_TRACED_LENGTHS), model.nemo.cfg.encoder.feat_in, max(_TRACED_LENGTHS))
    features = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    example = (features, torch.tensor(_TRACED_LENGTHS))
    try:
        model.nemo.export(str(path), input_example=example, onnx_opset_version=opset)
    except torch.onnx.OnnxExporterError as error:
        raise UserError(
            f"PyTorch cannot write this model with export.opset={opset}; try another. "
            f"It says: {str(error).splitlines()[0]}"
        ) from error


def _positions(model: AcousticModel) -> int | None:
    if getattr(model.encoder, "self_attention_model", None) not in ("rel_pos", "abs_pos"):
        return None
    return model.encoder.max_audio_length
