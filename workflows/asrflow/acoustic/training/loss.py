"""The CTC loss of a micro-batch."""

from contextlib import ExitStack

import torch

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
    loss = _with_last_frame_blank(model.ctc_log_probs(encoded), lengths, batch)
    if not middle:
        return loss
    early = model.ctc_log_probs(middle[0].transpose(1, 2))
    return loss.lerp(_with_last_frame_blank(early, lengths, batch), interctc_weight)


def _with_last_frame_blank(
    log_probs: torch.Tensor, lengths: torch.Tensor, batch: MicroBatch
) -> torch.Tensor:
    log_probs, blank = log_probs.float(), log_probs.shape[-1] - 1
    # Left free, a model learns to hold its last token back for the last frame. sherpa-onnx drops
    # that frame and a stream has none, so it is kept for the blank wherever the text leaves room.
    has_room = (lengths > batch.frames_needed).long()
    last_blanks = log_probs[torch.arange(len(lengths), device=lengths.device), lengths - 1, blank]
    text_loss = torch.nn.functional.ctc_loss(
        log_probs.transpose(0, 1),
        batch.tokens,
        lengths - has_room,
        batch.token_lengths,
        blank=blank,
        reduction="sum",
        zero_infinity=True,
    )
    return text_loss - (last_blanks * has_room).sum()
