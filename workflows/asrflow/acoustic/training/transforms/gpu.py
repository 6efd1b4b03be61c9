"""NeMo's features on a GPU, without the check for which the host waits in every micro-batch."""

from contextlib import AbstractContextManager

import torch
from nemo.collections.asr.parts.preprocessing.features import CONSTANT as LEAST_DEVIATION
from torch import Tensor, nn

from asrflow.acoustic.training.transforms.forwards import replaced_in_training


def _normalised_by_band(layer: nn.Module, audio: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
    layer.normalize = None
    try:
        logs, frames = type(layer).forward(layer, audio, samples)
    finally:
        layer.normalize = "per_feature"
    lengths = frames[:, None, None]
    is_padding = torch.arange(logs.shape[2], device=logs.device) >= lengths
    means = logs.masked_fill(is_padding, 0).sum(2, keepdim=True) / lengths
    centred = (logs - means).masked_fill_(is_padding, 0)
    variances = centred.square().sum(2, keepdim=True) / (lengths - 1).clamp_(min=1)
    scaled = centred / (variances.sqrt_() + LEAST_DEVIATION)
    return scaled.masked_fill_(is_padding, layer.pad_value), frames


def features_without_waiting(featurizer: nn.Module) -> AbstractContextManager[None]:
    applies = featurizer.normalize == "per_feature"
    return replaced_in_training({featurizer: _normalised_by_band} if applies else {})
