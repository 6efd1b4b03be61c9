"""A head's graphs in an export's folder: written for the ONNX clients, and run beside the model."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import onnxruntime
import torch
from torch import Tensor

from asrflow.acoustic.model.model import AcousticModel
from asrflow.base.files import write_json

_WORD_START = "▁"


class Graphs(ABC):
    MAIN: ClassVar[str]
    """The place of the graph that reads the features."""

    def __init__(self, model: AcousticModel, folder: Path, int8: bool = False) -> None:
        self.model, self._folder, self._suffix = model, folder, ".int8.onnx" if int8 else ".onnx"
        self._main = self._open(self.MAIN)

    @classmethod
    @abstractmethod
    def write(cls, model: AcousticModel, folder: Path, opset: int) -> None:
        """NeMo swaps modules in place for this, so `model` is no reference for them afterwards."""

    @classmethod
    def shared_files(cls, folder: Path) -> dict[Path, Path]:
        """For each file that a client wants in another place, that place."""
        return {}

    @abstractmethod
    def expected(self, encoded: Tensor, frames: Tensor) -> tuple[Tensor, list[str]]:
        """From PyTorch's encoder, its `log_probs` and its greedy transcripts."""

    def run(self, features: Tensor, lengths: Tensor) -> Tensor:
        """The main graph's output, as [rows, frames, width]."""
        return run_on_features(self._main, features, lengths)[0]

    def log_probs(self, outputs: Tensor) -> Tensor:
        """[rows, frames, classes], through whatever graphs follow the main one."""
        return outputs

    @abstractmethod
    def text(self, output: Tensor) -> str:
        """The greedy transcript of one row, without its padding."""

    def _open(self, place: str) -> onnxruntime.InferenceSession:
        return open_graph((self._folder / place).with_suffix(self._suffix))


def open_graph(path: Path, as_written: bool = False) -> onnxruntime.InferenceSession:
    """`as_written` runs every node, in the graph's own order."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads that spin would take the cores from PyTorch's turn, and an arena its memory.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    if as_written:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def run_graph(graph: onnxruntime.InferenceSession, *inputs: Tensor) -> list[Tensor]:
    """The inputs are in the graph's own order."""
    named = {node.name: each.numpy() for node, each in zip(graph.get_inputs(), inputs, strict=True)}
    return [torch.from_numpy(output) for output in graph.run(None, named)]


def run_on_features(
    graph: onnxruntime.InferenceSession, features: Tensor, lengths: Tensor
) -> list[Tensor]:
    # The graph of a convolutional encoder takes no lengths.
    return run_graph(graph, *(features, lengths.long())[: len(graph.get_inputs())])


def sherpa_metadata(model: AcousticModel, **more: object) -> dict[str, object]:
    preprocessor = model.nemo.cfg.preprocessor
    normalize = preprocessor.get("normalize", "per_feature")
    return {
        "model_type": type(model.nemo).__name__,
        "vocab_size": len(model.pieces),
        "subsampling_factor": model.subsampling_factor,
        "normalize_type": normalize if normalize in ("per_feature", "all_features") else "",
        "feat_dim": model.nemo.cfg.encoder.feat_in,
    } | more


def write_for_onnx_asr(model: AcousticModel, folder: Path, kind: str, **more: Any) -> None:
    config = {
        "model_type": f"nemo-conformer-{kind}",
        "features_size": model.nemo.cfg.encoder.feat_in,
        "subsampling_factor": model.subsampling_factor,
    }
    write_json(folder / "config.json", config | more)
    write_symbols(model, folder / "vocab.txt")


def write_symbols(model: AcousticModel, path: Path) -> None:
    symbols = [*(_client_symbol(piece, model.is_wordpiece) for piece in model.pieces), "<blk>"]
    lines = "".join(f"{symbol} {index}\n" for index, symbol in enumerate(symbols))
    path.write_text(lines, encoding="utf-8")


def _client_symbol(piece: str, is_wordpiece: bool) -> str:
    """Both clients know one way to mark a word's start: SentencePiece's."""
    if is_wordpiece:
        return piece[2:] if piece.startswith("##") and piece[2:] else _WORD_START + piece
    return "".join(_WORD_START if character.isspace() else character for character in piece)
