"""As much of NeMo's `RNNTDecoder` and `RNNTJoint` as the greedy search calls."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from asrflow.acoustic.lean.weights import Weights

_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "sigmoid": torch.sigmoid}


class PredictionNetwork:
    def __init__(self, config: Mapping[str, Any], weights: Weights) -> None:
        self._embeddings = weights.take("decoder.prediction.embed.weight")
        width, layers = self._embeddings.shape[1], config["prednet"]["pred_rnn_layers"]
        self._lstm = nn.LSTM(width, width, layers, batch_first=True)
        self._lstm.load_state_dict(weights.within("decoder.prediction.dec_rnn.lstm"))

    def predict(self, ids: Tensor, state: Any, add_sos: bool) -> tuple[Tensor, Any]:
        embedded = nn.functional.pad(self._embeddings[ids], (0, 0, int(add_sos), 0))
        # oneDNN's LSTM would lay its weights out anew for each token.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            return self._lstm(embedded, state)

    def batch_replace_states_mask(
        self, src_states: Sequence[Tensor], dst_states: Sequence[Tensor], mask: Tensor
    ) -> None:
        for source, target in zip(src_states, dst_states, strict=True):
            target[:, mask] = source[:, mask]


class Joint:
    def __init__(self, config: Mapping[str, Any], weights: Weights) -> None:
        self.project_encoder = weights.linear("joint.enc")
        self.project_prednet = weights.linear("joint.pred")
        self._activation = _ACTIVATIONS[config["jointnet"]["activation"].lower()]
        self._output = weights.linear(
            f"joint.joint_net.{1 + bool(config['jointnet'].get('dropout'))}"
        )

    def joint_after_projection(self, frames: Tensor, predicted: Tensor) -> Tensor:
        return self._output(self._activation(frames[:, :, None] + predicted[:, None]))
