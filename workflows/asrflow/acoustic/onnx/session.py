"""Running a graph in onnxruntime, on the features that its PyTorch model computes."""

from pathlib import Path
from typing import Any

import onnxruntime
import torch


class Session:
    def __init__(self, graph: Path, as_written: bool = False) -> None:
        """`as_written` runs every node, in the graph's own order."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Idle threads that spin would take the cores from PyTorch's turn.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        if as_written:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    @property
    def metadata(self) -> dict[str, str]:
        return self._session.get_modelmeta().custom_metadata_map

    def outputs(self, inputs: dict[str, Any]) -> list[Any]:
        return self._session.run(None, inputs)

    def run(self, features: torch.Tensor, lengths: torch.Tensor, output: str = "logprobs") -> Any:
        offered = {"audio_signal": features.numpy(), "length": lengths.long().numpy()}
        inputs = {node.name: offered[node.name] for node in self._session.get_inputs()}
        return self._session.run([output], inputs)[0]
