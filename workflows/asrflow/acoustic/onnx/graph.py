"""A graph in onnxruntime as a CTC model, on the features of the model that it came from."""

from collections.abc import Sequence
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor

from asrflow.acoustic.model.ctc import CtcModel
from asrflow.acoustic.model.model import AcousticModel
from asrflow.io.rows import Audio


class Graph(CtcModel):
    def __init__(self, model: AcousticModel, path: Path, as_written: bool = False) -> None:
        """`as_written` runs every node, in the graph's own order."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Idle threads that spin would take the cores from PyTorch's turn.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        if as_written:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.model, self.blank = model, model.blank

    @property
    def pieces(self) -> list[str]:
        return self.model.pieces

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def text(self, ids: Sequence[int]) -> str:
        return self.model.text(ids)

    def spell(self, word: str) -> list[int] | None:
        return self.model.spell(word)

    def log_probs(self, clips: Sequence[Audio]) -> list[Tensor]:
        """Row by row: the graph gives no lengths, and scales 8-bit activations by the batch."""
        alone = (self.model.features([clip]) for clip in clips)
        return [self.run(features[..., : lengths[0]], lengths)[0] for features, lengths in alone]

    def run(self, features: Tensor, lengths: Tensor, output: str = "logprobs") -> Tensor:
        offered = {"audio_signal": features.numpy(), "length": lengths.long().numpy()}
        inputs = {node.name: offered[node.name] for node in self._session.get_inputs()}
        return torch.from_numpy(self._session.run([output], inputs)[0])
