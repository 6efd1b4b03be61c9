"""The CTC head: one linear layer, which gives a piece or the blank for each frame."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrflow.acoustic.model.config import MODULES, model_config
from asrflow.tokenizer import ctc_length

if TYPE_CHECKING:
    from torch import Tensor

    from asrflow.acoustic.decoding.recogniser import Options, Recogniser
    from asrflow.acoustic.model.info import ModelInfo
    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.model.transfer import ParentWeights

TAKES_INTERCTC = True
frames_needed = ctc_length.frames_needed


def is_in(parent: ModelInfo) -> bool:
    return parent.head is not None


def sections(encoder: Mapping[str, Any], parent: ModelInfo | None) -> dict[str, Any]:
    return {}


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
    from asrflow.acoustic.model.transfer import PieceRows

    rows, stored = (
        PieceRows(parent.info, model),
        parent.within(f"{parent.info.head}.decoder_layers"),
    )
    weights = {name: rows.of(weight) for name, weight in stored.items()}
    parent.load(model.ctc_head.decoder_layers, weights, "output layer")
    return rows.describe()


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


def recogniser(model: AcousticModel, options: Options) -> Recogniser:
    from asrflow.acoustic.decoding.ctc import CtcRecogniser

    return CtcRecogniser(model, options)
