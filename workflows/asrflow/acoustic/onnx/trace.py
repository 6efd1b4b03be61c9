"""Tracing a model into an ONNX graph with dynamic batch and time."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from asrflow.acoustic.model.model import AcousticModel
from asrflow.base.errors import UserError

_TRACED_LENGTHS = (256, 181)
# From here the 8-bit graph, too, may be past protobuf's limit of 2 GB.
_EXTERNAL_FROM_BYTES = 5 * 10**9


def cover_seconds(model: AcousticModel, seconds: float) -> float | None:
    """Grow a short table of positions now: PyTorch does so on demand, but a graph cannot.

    Returns the seconds that the table covers, if the model has one.
    """
    if getattr(model.encoder, "self_attention_model", None) not in ("rel_pos", "abs_pos"):
        return None
    positions = max(model.encoder.max_audio_length, math.ceil(seconds / model.frame_seconds) + 8)
    model.encoder.set_max_audio_length(positions)
    return round(positions * model.frame_seconds, 2)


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


def write_int8(graph: Path, target: Path, graph_bytes: int) -> None:
    """Only matrix products: onnxruntime's 8-bit convolutions are slower than its float ones."""
    quantize_dynamic(
        graph,
        target,
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        # Signed weights can saturate on processors without VNNI.
        weight_type=QuantType.QUInt8,
        use_external_data_format=graph_bytes > _EXTERNAL_FROM_BYTES,
    )


def feature_arrays(model: AcousticModel) -> dict[str, Any] | None:
    """From these a client computes the features with numpy alone.

    None for features other than log-mel bands, plain or normalised band by band.
    """
    source = getattr(model.nemo.preprocessor, "featurizer", None)
    if type(source).__name__ != "FilterbankFeatures" or source is None or source.window is None:
        return None
    kind = (source.log, source.log_zero_guard_type, source.frame_splicing, source.exact_pad)
    is_plain = source.normalize in (None, False, "NA", "None")
    if kind != (True, "add", 1, False) or not (is_plain or source.normalize == "per_feature"):
        return None
    margin = source.n_fft - source.win_length
    return {
        "rate": source.sample_rate,
        "hop": source.hop_length,
        "preemphasis": source.preemph or 0.0,
        "window": np.pad(source.window.numpy(), (margin // 2, margin - margin // 2)),
        "power": source.mag_power,
        "filters": source.fb[0].numpy(),
        "floor": source.log_zero_guard_value_fn(torch.zeros(1)),
        "normalise": not is_plain,
    }
