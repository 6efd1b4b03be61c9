"""The CTC head: one linear layer, which gives a piece or the blank for each frame."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrflow.acoustic.model.config import MODULES, model_config
from asrflow.tokenizer import ctc_length

if TYPE_CHECKING:
    from torch import Tensor

    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.model.transfer import ParentWeights

frames_needed = ctc_length.frames_needed


def build(network: dict[str, Any], tokenizer_folder: Path) -> AcousticModel:
    from nemo.collections.asr.models import EncDecCTCModelBPE

    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.model.wordpiece import offline_wordpiece

    # NeMo fills in the sizes and the vocabulary.
    decoder: dict[str, Any] = {"feat_in": None, "num_classes": -1, "vocabulary": []}
    own = {
        "ctc_reduction": "mean_batch",
        "decoder": {"_target_": f"{MODULES}.ConvASRDecoder", **decoder},
    }
    with offline_wordpiece():
        return AcousticModel(EncDecCTCModelBPE(model_config(network | own, tokenizer_folder)))


def transfer(parent: ParentWeights, model: AcousticModel) -> str:
    from torch import nn

    from asrflow.acoustic.model.transfer import spellings, transfer_output_rows

    if (info := parent.info).head is None:
        return "Starting from the given model's encoder, with a new output layer."
    new = model.ctc_head.decoder_layers[0]
    old = nn.Conv1d(new.in_channels, len(info.pieces) + 1, 1, device="meta").to_empty(device="cpu")
    parent.load(old, parent.within(f"{info.head}.decoder_layers.0"), "output layer")
    old_pieces = spellings(info.pieces, info.tokenizer_type == "wpe")
    pieces = spellings(model.pieces, model.is_wordpiece)
    kept = transfer_output_rows(old, old_pieces, new, pieces)
    said = f"Starting from the given model: {kept:,} of {len(pieces):,} pieces keep their weights"
    if kept < len(pieces):
        said += ", and the others start from the pieces that spelled them"
    return f"{said}."


def loss(
    model: AcousticModel, encoded: Tensor, frames: Tensor, tokens: Tensor, lengths: Tensor
) -> Tensor:
    import torch

    log_probs = model.ctc_log_probs(encoded).float()
    blank, device = log_probs.shape[-1] - 1, frames.device
    # Left free, a model learns to hold its last token back for the last frame. sherpa-onnx drops
    # that frame and a stream has none, so it is kept for the blank wherever the text leaves room.
    is_token = torch.arange(tokens.shape[1], device=device) < lengths[:, None]
    repeats = ((tokens[:, 1:] == tokens[:, :-1]) & is_token[:, 1:]).sum(1)
    has_room = (frames > lengths + repeats).long()
    last_blanks = log_probs[torch.arange(len(frames), device=device), frames - 1, blank]
    text_loss = torch.nn.functional.ctc_loss(
        log_probs.transpose(0, 1),
        tokens,
        frames - has_room,
        lengths,
        blank=blank,
        reduction="sum",
        zero_infinity=True,
    )
    return text_loss - (last_blanks * has_room).sum()
