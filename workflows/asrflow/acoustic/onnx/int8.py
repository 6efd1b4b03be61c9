"""The graph with 8-bit weights, and its own score."""

from collections.abc import Sequence
from pathlib import Path

import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from asrflow.acoustic.decoding.ctc import CtcRecogniser
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.onnx.session import Session
from asrflow.io.rows import Row
from asrflow.scoring.errors import count_errors

# From here the 8-bit graph, too, may be past protobuf's limit of 2 GB.
_EXTERNAL_FROM_BYTES = 5 * 10**9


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


def greedy_wer(model: AcousticModel, graph: Path, rows: Sequence[Row]) -> float | None:
    """Row by row, since activations are scaled to 8 bits by the whole batch."""
    session, decoder, texts = Session(graph), CtcRecogniser(model), []
    for row in rows:
        features, lengths = model.features([row.load_audio()])
        log_probs = session.run(features[..., : lengths[0]], lengths)[0]
        texts += decoder.texts([torch.from_numpy(log_probs)])
    return count_errors([row.text for row in rows], texts).wer if rows else None
