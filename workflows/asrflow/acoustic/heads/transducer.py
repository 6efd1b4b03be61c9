"""The transducer head, RNNT or TDT: a network that reads the tokens so far, and a joint."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrflow.acoustic.model.config import MODULES, model_config

if TYPE_CHECKING:
    from torch import Tensor

    from asrflow.acoustic.decoding.recogniser import Options, Recogniser
    from asrflow.acoustic.model.info import ModelInfo
    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.model.transfer import ParentWeights

TAKES_INTERCTC = False
_MOST_TOKENS_A_FRAME = 10  # in NeMo's greedy decoding
_EMBEDDING = "decoder.prediction.embed.weight"


def frames_needed(ids: Sequence[int]) -> int:
    return max(1, math.ceil(len(ids) / _MOST_TOKENS_A_FRAME))


def max_symbols(decoding: Mapping[str, Any]) -> int:
    """In one frame. `decoding` is that section of NeMo's config."""
    return decoding.get("greedy", {}).get("max_symbols") or _MOST_TOKENS_A_FRAME


def is_in(parent: ModelInfo) -> bool:
    """Only NeMo's usual kind counts: not a stateless, a multi-blank or a HAT transducer."""
    if not (theirs := parent.transducer):
        return False
    classes = [theirs[name].get("_target_", "").rpartition(".")[2] for name in ("decoder", "joint")]
    durations = _tdt_options(theirs).get("durations", [])
    return (
        classes == ["RNNTDecoder", "RNNTJoint"]
        and theirs["decoder"].get("blank_as_pad", True)
        and theirs["joint"].get("num_extra_outputs", 0) == len(durations)
        and (not durations or {0, 1} <= set(durations))
    )


def sections(encoder: Mapping[str, Any], parent: ModelInfo | None) -> dict[str, Any]:
    width = encoder["feat_out"] if encoder.get("feat_out", -1) > 0 else encoder["d_model"]
    own = parent.transducer if parent and is_in(parent) else _new_tdt(min(2 * width, 640))
    most = max_symbols(own.get("decoding", {}))
    decoding = {"strategy": "greedy_batch", "greedy": {"max_symbols": most}}
    defaults = {
        "enc_hidden": width,
        "pred_hidden": own["decoder"]["prednet"]["pred_hidden"],
        "joint_hidden": own["joint"]["jointnet"]["joint_hidden"],
    }
    loss: dict[str, Any] = {"loss_name": "default"}
    if options := _tdt_options(own):
        durations, loss = options["durations"], {"loss_name": "tdt", "tdt_kwargs": options}
        decoding |= {"model_type": "tdt", "durations": durations}
        defaults |= {"tdt_durations": durations, "num_tdt_durations": len(durations)}
    return own | {"model_defaults": defaults, "decoding": decoding, "loss": loss}


def _new_tdt(width: int) -> dict[str, Any]:
    """As in NVIDIA's recipes."""
    durations = [0, 1, 2, 3, 4]
    return {
        "decoder": {
            "_target_": f"{MODULES}.RNNTDecoder",
            "prednet": {"pred_hidden": width, "pred_rnn_layers": 1, "dropout": 0.2},
        },
        "joint": {
            "_target_": f"{MODULES}.RNNTJoint",
            "num_extra_outputs": len(durations),
            "jointnet": {"joint_hidden": width, "activation": "relu", "dropout": 0.2},
        },
        "loss": {"loss_name": "tdt", "tdt_kwargs": {"durations": durations, "sigma": 0.02}},
    }


def _tdt_options(config: Mapping[str, Any]) -> dict[str, Any]:
    """Empty for an RNNT."""
    loss = config.get("loss", {})
    name = loss.get("loss_name")
    return loss.get(f"{name}_kwargs", {}) if name in ("tdt", "tdt_pytorch") else {}


def build(network: dict[str, Any], tokenizer_folder: Path) -> AcousticModel:
    from nemo.collections.asr.models import EncDecRNNTBPEModel

    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.model.wordpiece import offline_wordpiece

    with offline_wordpiece():
        return AcousticModel(EncDecRNNTBPEModel(model_config(network, tokenizer_folder)))


def transfer(parent: ParentWeights, model: AcousticModel) -> str:
    from torch import nn

    from asrflow.acoustic.model.transfer import PieceRows

    head = nn.ModuleDict({"decoder": model.nemo.decoder, "joint": model.nemo.joint})
    weights = {f"{part}.{name}": w for part in head for name, w in parent.within(part).items()}
    rows, output = PieceRows(parent.info, model), f"joint.joint_net.{len(head.joint.joint_net) - 1}"
    for name in weights.keys() & {_EMBEDDING, f"{output}.weight", f"{output}.bias"}:
        weights[name] = rows.of(weights[name])
    parent.load(head, weights, "transducer")
    return rows.describe()


def loss(
    model: AcousticModel, encoded: Tensor, frames: Tensor, tokens: Tensor, lengths: Tensor
) -> Tensor:
    import torch
    from omegaconf import OmegaConf

    from asrflow.acoustic.heads.transducer_loss import transducer_loss

    # OmegaConf's `get` of an absent key leaves a cycle, which would hold the step's tensors.
    options = _tdt_options({"loss": OmegaConf.to_container(model.nemo.cfg.loss)})
    joint = model.nemo.joint
    # It is small, and not every CPU has an LSTM in 16 bits.
    with torch.autocast(encoded.device.type, enabled=False):
        predicted, _ = model.nemo.decoder.predict(tokens)
    of_audio, of_text = (joint.enc(encoded.mT), frames), (joint.pred(predicted), tokens, lengths)
    durations, sigma = list(options.get("durations", ())), options.get("sigma", 0)
    return transducer_loss(joint.joint_net, *of_audio, *of_text, durations, sigma)


def recogniser(model: AcousticModel, options: Options) -> Recogniser:
    from asrflow.acoustic.decoding.transducer.recogniser import TransducerRecogniser

    return TransducerRecogniser(model, options)
