"""The CTC loss of a micro-batch."""

from contextlib import ExitStack

import torch

from asrflow.acoustic.heads import ctc
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.data.loader import MicroBatch


def summed_ctc_loss(
    model: AcousticModel, batch: MicroBatch, interctc_weight: float = 0
) -> torch.Tensor:
    """With InterCTC, that share of the loss comes from decoding the encoder's middle layer."""
    middle: list[torch.Tensor] = []
    with ExitStack() as hooks:
        if interctc_weight:
            layers = model.layers
            halfway = layers[(len(layers) - 1) // 2]
            hooks.enter_context(halfway.register_forward_hook(lambda *io: middle.append(io[-1])))
        encoded, lengths = model.encode(batch.audio, batch.audio_lengths)
    targets = lengths, batch.tokens, batch.token_lengths
    loss = ctc.loss(model, encoded, *targets)
    if not middle:
        return loss
    return loss.lerp(ctc.loss(model, middle[0].transpose(1, 2), *targets), interctc_weight)
