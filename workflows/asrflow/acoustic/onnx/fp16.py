"""Whether the graph's activations fit into fp16, in which Riva runs a model by default."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node, make_tensor_value_info

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.onnx.graph import open_graph, run_on_features
from asrflow.io.rows import Audio

# Other operators only move, pick or shrink values.
_GROWING = (
    "Add", "Sub", "Mul", "Div", "Pow", "Exp", "MatMul", "Gemm", "Conv", "ReduceSum",
    "LayerNormalization", "BatchNormalization", "InstanceNormalization",
)  # fmt: skip
_PEAKS = "peaks"


def largest_activation(
    model: AcousticModel, graph: Path, clips: Iterable[Audio]
) -> tuple[float, str]:
    """With the name of its node."""
    # Beside the graph, where the weights of a large one lie.
    watched = graph.with_suffix(".watched")
    try:
        nodes = _watch(graph, watched)
        running = open_graph(watched, as_written=True)
    finally:
        watched.unlink(missing_ok=True)
    batches = (model.features([clip]) for clip in clips)
    peaks = np.max([run_on_features(running, *batch)[-1].numpy() for batch in batches], axis=0)
    return float(peaks.max()), nodes[int(peaks.argmax())]


def _watch(source: Path, target: Path) -> list[str]:
    """Write the graph with one more output: each node's largest magnitude. Returns the nodes."""
    model = onnx.shape_inference.infer_shapes(onnx.load(source, load_external_data=False))
    graph = model.graph
    names: list[str] = []
    floats = {
        value.name
        for value in (*graph.value_info, *graph.output)
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    }
    nodes = [make_node("Constant", [], ["peak/shape"], value_ints=[1])]
    for node in graph.node:
        nodes.append(node)
        if node.op_type in _GROWING and node.output[0] in floats:
            peak = f"peak/{len(names)}"
            nodes += [
                make_node("Abs", node.output[:1], [f"{peak}/abs"]),
                make_node("ReduceMax", [f"{peak}/abs"], [f"{peak}/max"], keepdims=0),
                make_node("Reshape", [f"{peak}/max", "peak/shape"], [peak]),
            ]
            names.append(node.name)
    nodes.append(make_node("Concat", [f"peak/{n}" for n in range(len(names))], [_PEAKS], axis=0))
    outputs = [*graph.output, make_tensor_value_info(_PEAKS, onnx.TensorProto.FLOAT, [len(names)])]
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, "watched", graph.input, outputs, graph.initializer)
    )
    target.write_bytes(model.SerializeToString())
    return names
