"""An RNNT or TDT model as graphs: an encoder that the clients share, and the rest for each.

onnx-asr takes the prediction network and the joint as one graph, and sherpa-onnx as two.
"""

from pathlib import Path

import torch
from torch import Tensor

from asrflow.acoustic.decoding.transducer.greedy import TransducerSearch
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.onnx.client import transducer_ids
from asrflow.acoustic.onnx.graph import (
    Graphs,
    open_graph,
    run_graph,
    sherpa_metadata,
    write_for_onnx_asr,
    write_symbols,
)
from asrflow.acoustic.onnx.trace import example_features, trace_graph

_STEP = "onnx/decoder_joint-model.onnx"
_DECODER, _JOINER = "sherpa-onnx/decoder.onnx", "sherpa-onnx/joiner.onnx"


class TransducerGraphs(Graphs):
    MAIN = "onnx/encoder-model.onnx"

    def __init__(self, model: AcousticModel, folder: Path, int8: bool = False) -> None:
        super().__init__(model, folder, int8)
        self._step, self._search = self._open(_STEP), TransducerSearch(model)
        self._decoder, self._joiner = open_graph(folder / _DECODER), open_graph(folder / _JOINER)

    @classmethod
    def write(cls, model: AcousticModel, folder: Path, opset: int) -> None:
        nemo, (*_, durations, max_symbols) = model.nemo, model.transducer
        kind = "tdt" if durations else "rnnt"
        layers, width = nemo.decoder.pred_rnn_layers, nemo.decoder.pred_hidden
        # sherpa-onnx knows a TDT by that word in its `url`.
        metadata = sherpa_metadata(model, pred_rnn_layers=layers, pred_hidden=width, url=kind)
        trace_graph(nemo.encoder, example_features(model), folder / cls.MAIN, opset, metadata)
        tokens, lengths, *state = _step_inputs(model, rows=2)
        encoded, predicted = torch.zeros(2, nemo.joint.encoder_hidden, 3), torch.zeros(2, width, 1)
        trace_graph(nemo.decoder_joint, (encoded, tokens, lengths, *state), folder / _STEP, opset)
        # NeMo fixes this graph's batch, and sherpa-onnx gives it one row.
        tokens, lengths, *state = _step_inputs(model, rows=1)
        trace_graph(nemo.decoder, (tokens, lengths, tuple(state)), folder / _DECODER, opset)
        trace_graph(nemo.joint, (encoded, predicted), folder / _JOINER, opset)
        write_for_onnx_asr(model, folder / "onnx", kind, max_tokens_per_step=max_symbols)
        write_symbols(model, folder / "sherpa-onnx/tokens.txt")

    @classmethod
    def shared_files(cls, folder: Path) -> dict[Path, Path]:
        places = {}
        for path in folder.glob("onnx/encoder-model.*"):
            # A file of weights keeps its name, which stands in its graph.
            name = path.name if path.suffix == ".data" else path.name.replace("-model", "")
            places[path] = folder / "sherpa-onnx" / name
        return places

    def expected(self, encoded: Tensor, frames: Tensor) -> tuple[Tensor, list[str]]:
        nemo, encoded = self.model.nemo, encoded.mT
        tokens, _, *state = _step_inputs(self.model, len(encoded))
        predicted = nemo.decoder.predict(tokens, state, add_sos=False)[0]
        scores = nemo.joint.joint(encoded, predicted)
        found = self._search.best([row[:n] for row, n in zip(encoded, frames, strict=True)])
        texts = [self.model.text(each.path[:, 0].tolist()) for each in found]
        return _side_by_side(scores, scores), texts

    def run(self, features: Tensor, lengths: Tensor) -> Tensor:
        return super().run(features, lengths).mT

    def log_probs(self, outputs: Tensor) -> Tensor:
        """At every frame, after one made-up step, through the graphs of each client."""
        predicted = run_graph(self._decoder, *_step_inputs(self.model, 1))[0]
        return _side_by_side(
            run_graph(self._step, outputs.mT, *_step_inputs(self.model, len(outputs)))[0],
            run_graph(self._joiner, outputs.mT, predicted.repeat(len(outputs), 1, 1))[0],
        )

    def text(self, output: Tensor) -> str:
        limits = self.model.blank, self.model.transducer.max_symbols
        return self.model.text(transducer_ids(self._step, output.numpy(), *limits))


def _step_inputs(model: AcousticModel, rows: int) -> tuple[Tensor, ...]:
    """A token, its count and the LSTM's two states. Zeros would hide some of the weights."""
    shape = model.nemo.decoder.pred_rnn_layers, rows, model.nemo.decoder.pred_hidden
    tokens = torch.full((rows, 1), model.blank // 2, dtype=torch.int32)
    lengths = torch.ones(rows, dtype=torch.int32)
    return tokens, lengths, torch.full(shape, 0.1), torch.full(shape, -0.2)


def _side_by_side(*scores: Tensor) -> Tensor:
    return torch.cat([each[:, :, 0].log_softmax(-1) for each in scores], dim=-1)
