"""Tracing a model into an ONNX graph with dynamic batch and time."""

import math
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.base.errors import UserError, first_line
from asrflow.base.memory import release_memory

_TRACED_LENGTHS = (256, 181)
# Protobuf's limit, less room for the nodes.
_MOST_BYTES_IN_A_GRAPH = 2 * 10**9


def cover_seconds(model: AcousticModel, seconds: float) -> float | None:
    """Grow a short table of positions now: PyTorch does so on demand, but a graph cannot.

    Returns the seconds that the table covers, if the model has one.
    """
    if getattr(model.encoder, "self_attention_model", None) not in ("rel_pos", "abs_pos"):
        return None
    positions = max(model.encoder.max_audio_length, math.ceil(seconds / model.frame_seconds) + 8)
    model.encoder.set_max_audio_length(positions)
    return round(positions * model.frame_seconds, 2)


def example_features(model: AcousticModel) -> tuple[torch.Tensor, torch.Tensor]:
    shape = (len(_TRACED_LENGTHS), model.nemo.cfg.encoder.feat_in, max(_TRACED_LENGTHS))
    features = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return features, torch.tensor(_TRACED_LENGTHS)


def trace_graph(
    module: Any, example: Any, path: Path, opset: int, metadata: Mapping[str, object] | None = None
) -> None:
    """`module` is a NeMo model, or a part of one."""
    with writing_graph(path, opset, metadata or {}) as traced:
        module.export(traced, input_example=example, onnx_opset_version=opset)


@contextmanager
def writing_graph(path: Path, opset: int, metadata: Mapping[str, object]) -> Iterator[str]:
    """Yields where to trace it. Past 2 GB PyTorch writes a file a weight, which become one."""
    path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        try:
            yield (traced := f"{scratch}/{path.name}")
        except torch.onnx.OnnxExporterError as error:
            raise UserError(
                f"PyTorch cannot write this model with export.opset={opset}; try another. "
                f"It says: {first_line(error)}"
            ) from error
        release_memory()
        graph = onnx.load(traced)
    onnx.helper.set_model_props(graph, {name: str(value) for name, value in metadata.items()})
    graph.ir_version = ir_version(opset)
    save_graph(graph, path)


def save_graph(graph: onnx.ModelProto, path: Path) -> None:
    size = sum(len(weight.raw_data) for weight in graph.graph.initializer)
    is_large, weights = size > _MOST_BYTES_IN_A_GRAPH, f"{path.name}.data"
    with chdir(path.parent):  # onnx refuses a name that the current folder has
        onnx.save(graph, path.name, save_as_external_data=is_large, location=weights)
        if is_large:
            shutil.copymode(path.name, weights)  # it lets only their owner read them
    onnx.checker.check_model(path)


def ir_version(opset: int) -> int:
    """A runtime refuses any that is newer than itself, whatever the graph uses."""
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])


def graph_files(graph: Path) -> list[Path]:
    """The graph, and its file of weights if it has one."""
    return sorted(graph.parent.glob(f"{graph.name}*"))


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
