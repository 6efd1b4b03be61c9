"""A CTC model as one graph, from features to log-probabilities, which both clients read."""

from pathlib import Path

from torch import Tensor

from asrflow.acoustic.decoding.ctc import CtcRecogniser
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.onnx.graph import Graphs, sherpa_metadata, write_for_onnx_asr, write_symbols
from asrflow.acoustic.onnx.trace import example_features, trace_graph


class CtcGraph(Graphs):
    MAIN = "onnx/model.onnx"

    @classmethod
    def write(cls, model: AcousticModel, folder: Path, opset: int) -> None:
        # Of sherpa-onnx's recognisers, only the offline CTC one counts the blank.
        metadata = sherpa_metadata(model, vocab_size=len(model.pieces) + 1)
        trace_graph(model.nemo, example_features(model), folder / cls.MAIN, opset, metadata)
        write_for_onnx_asr(model, folder / "onnx", "ctc")
        write_symbols(model, folder / "onnx/tokens.txt")

    def expected(self, encoded: Tensor, frames: Tensor) -> tuple[Tensor, list[str]]:
        log_probs = self.model.ctc_log_probs(encoded)
        return log_probs, [self.text(row[:n]) for row, n in zip(log_probs, frames, strict=True)]

    def text(self, output: Tensor) -> str:
        return CtcRecogniser(self.model).texts([output])[0]
