"""A graph with 8-bit weights. onnxruntime's own tool for it holds three copies of the model."""

from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array

from asrflow.acoustic.onnx.trace import save_graph


def write_int8(source: Path) -> None:
    """Only matrix products: onnxruntime's 8-bit convolutions are slower than its float ones."""
    model, nodes = onnx.load(source), []
    graph = model.graph
    matrices = {weight.name: weight for weight in graph.initializer if len(weight.dims) == 2}
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            graph.initializer.extend(_quantised(matrices[node.input[1]], node.output[0]))
            nodes += _integer_product(node.input[0], node.output[0])
        else:
            nodes.append(node)
    used = {name for node in nodes for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    graph.ClearField("node")
    graph.node.extend(nodes)
    save_graph(model, source.with_suffix(".int8.onnx"))


def _quantised(weight: onnx.TensorProto, name: str) -> list[onnx.TensorProto]:
    """Column by column, and unsigned: signed weights can saturate on processors without VNNI."""
    values = to_array(weight)
    lowest = values.min(axis=0, initial=0)
    scale = np.maximum(values.max(axis=0, initial=0) - lowest, 1e-12) / 255
    zero = np.round(-lowest / scale)
    rounded = (np.round(values / scale) + zero).clip(0, 255)
    parts = {"w": rounded.astype(np.uint8), "w_zero": zero.astype(np.uint8), "w_scale": scale}
    return [from_array(array, f"{name}/{part}") for part, array in parts.items()]


def _integer_product(source: str, name: str) -> list[onnx.NodeProto]:
    """The pattern that onnxruntime fuses into one kernel."""

    def at(*parts: str) -> list[str]:
        return [f"{name}/{part}" for part in parts]

    return [
        make_node("DynamicQuantizeLinear", [source], at("x", "x_scale", "x_zero")),
        make_node("MatMulInteger", at("x", "w", "x_zero", "w_zero"), at("sums")),
        make_node("Cast", at("sums"), at("floats"), to=onnx.TensorProto.FLOAT),
        make_node("Mul", at("x_scale", "w_scale"), at("scale")),
        make_node("Mul", at("floats", "scale"), [name]),
    ]
