"""A Parakeet in the format of transformers, as the `.nemo` file that stock NeMo restores."""

import base64
import json
import re
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from asrflow.acoustic.huggingface.files import architecture, loading
from asrflow.acoustic.logs import library_logs_to
from asrflow.acoustic.model.config import MODULES, model_config
from asrflow.base.files import read_json
from asrflow.io.nemo_file import CONFIG_FILE, WEIGHTS_FILE
from asrflow.tokenizer.loading import SPE_MODEL_FILE, VOCAB_FILE, parse_model, write_tokenizer

VERSION = 1
# The first file of the archive. NeMo leaves it out of whatever it saves from this model.
SOURCE_FILE = "./asrflow_source.json"

_CLASSES = {
    "ParakeetForCTC": "EncDecCTCModelBPE",
    "ParakeetForRNNT": "EncDecRNNTBPEModel",
    "ParakeetForTDT": "EncDecRNNTBPEModel",
}
# From the names of transformers to NeMo's. The first that matches counts; the others are alike.
_WEIGHT_NAMES = {
    r"^encoder\.subsampling\.layers": "encoder.pre_encode.conv",
    r"^encoder\.subsampling\.linear": "encoder.pre_encode.out",
    r"\.relative_k_proj": ".linear_pos",
    r"\.o_proj": ".linear_out",
    r"\.([qkv])_proj": r".linear_\1",
    r"\.bias_([uv])": r".pos_bias_\1",
    r"\.conv\.norm": ".conv.batch_norm",
    r"^ctc_head": "decoder.decoder_layers.0",
    r"^decoder\.embedding": "decoder.prediction.embed",
    r"^decoder\.lstm": "decoder.prediction.dec_rnn.lstm",
    r"^decoder\.decoder_projector": "joint.pred",
    r"^encoder_projector": "joint.enc",
    r"^joint\.head": "joint.joint_net.2",
}
# NVIDIA's, for the prediction network and the joint, whose layers are numbered with it.
_TRANSDUCER_DROPOUT = 0.2


@dataclass(frozen=True)
class Source:
    """What a converted model was made from."""

    digest: str
    repository: str | None
    license: str | None


def is_parakeet(folder: Path) -> bool:
    return architecture(folder) in _CLASSES


def convert(folder: Path, source: Source, target: Path, log: Path) -> None:
    with (
        tempfile.TemporaryDirectory(dir=target.parent) as scratch_name,
        library_logs_to(log),
        loading(folder),
    ):
        import torch
        from transformers import AutoConfig, AutoFeatureExtractor

        scratch, theirs = Path(scratch_name), AutoConfig.from_pretrained(folder)
        tokenizer = _sentencepiece(read_json(folder / "tokenizer.json"), theirs.vocab_size - 1)
        pieces = write_tokenizer({SPE_MODEL_FILE: tokenizer}, scratch).pieces
        sections = {
            "target": f"nemo.collections.asr.models.{_CLASSES[architecture(folder)]}",
            "preprocessor": _preprocessor(AutoFeatureExtractor.from_pretrained(folder)),
            "spec_augment": {"_target_": f"{MODULES}.SpectrogramAugmentation"},
            "encoder": _encoder(theirs.encoder_config),
            **(_ctc if theirs.model_type == "parakeet_ctc" else _transducer)(theirs, pieces),
        }
        config = model_config(sections, scratch)
        config.tokenizer.update(
            dir=".",
            model_path=f"nemo:{SPE_MODEL_FILE}",
            vocab_path=f"nemo:{VOCAB_FILE}",
            spe_tokenizer_vocab="nemo:tokenizer.vocab",
        )
        OmegaConf.save(config, scratch / CONFIG_FILE)
        torch.save(_weights(folder, sections["preprocessor"]), scratch / WEIGHTS_FILE)
        (scratch / SOURCE_FILE).write_text(json.dumps(vars(source)))
        with tarfile.open(target, "w") as archive:
            for path in sorted(scratch.iterdir()):
                member = tarfile.TarInfo(f"./{path.name}")
                member.size = path.stat().st_size
                with path.open("rb") as file:
                    archive.addfile(member, file)


def _weights(folder: Path, preprocessor: dict[str, Any]) -> dict[str, Any]:
    """Read from the files themselves, since transformers would round them to its `dtype`."""
    from nemo.core import Serialization
    from safetensors.torch import load_file

    # The window and the filter bank, which NeMo stores and transformers does not.
    features = Serialization.from_config_dict(OmegaConf.create(preprocessor))
    weights = features.state_dict(prefix="preprocessor.")
    for file in sorted(folder.glob("model*.safetensors")):
        for name, weight in load_file(file).items():
            weights[_nemo_name(name)] = weight.float() if weight.is_floating_point() else weight
    if not any(name.startswith("encoder.") for name in weights):
        raise FileNotFoundError("it has no model.safetensors")
    return weights


def _nemo_name(name: str) -> str:
    for pattern, replacement in _WEIGHT_NAMES.items():
        if re.search(pattern, name):
            return re.sub(pattern, replacement, name)
    return name


def _sentencepiece(tokenizer: dict[str, Any], size: int) -> bytes:
    """A BPE model prefers the merge that gives the piece with the lowest id, as these do."""
    model, added = parse_model(b""), {each["id"]: each for each in tokenizer["added_tokens"]}
    pieces = {id_: piece for piece, id_ in tokenizer["model"]["vocab"].items()}
    kinds = model.SentencePiece
    for id_ in range(size):
        piece, kind = pieces.get(id_) or added[id_]["content"], kinds.NORMAL
        if piece == tokenizer["model"]["unk_token"]:
            kind, model.trainer_spec.unk_id = kinds.UNKNOWN, id_
        elif re.fullmatch("<0x[0-9A-F]{2}>", piece):
            kind, model.trainer_spec.byte_fallback = kinds.BYTE, True
        elif id_ in added:
            kind = kinds.CONTROL if added[id_]["special"] else kinds.USER_DEFINED
        model.pieces.add(piece=piece, score=-id_, type=kind)
    spec = model.trainer_spec
    spec.model_type, spec.vocab_size, spec.bos_id, spec.eos_id = spec.BPE, size, -1, -1
    normaliser = tokenizer["normalizer"] or {}
    for step in normaliser.get("normalizers", [normaliser]):
        if table := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    return model.SerializeToString()


def _preprocessor(extractor: Any) -> dict[str, Any]:
    return {
        "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
        "sample_rate": extractor.sampling_rate,
        "window_size": extractor.win_length / extractor.sampling_rate,
        "window_stride": extractor.hop_length / extractor.sampling_rate,
        "window": "hann",
        "n_fft": extractor.n_fft,
        "preemph": extractor.preemphasis,
        "features": extractor.feature_size,
        "normalize": "per_feature",
        "dither": 1e-5,
        "pad_to": 0,
    }


def _encoder(theirs: Any) -> dict[str, Any]:
    shape = theirs.hidden_act, theirs.subsampling_conv_kernel_size, theirs.subsampling_conv_stride
    if shape != ("silu", 3, 2) or theirs.attention_bias != theirs.convolution_bias:
        raise ValueError("NeMo has no encoder with its activation, subsampling or biases")
    return {
        "_target_": f"{MODULES}.ConformerEncoder",
        "feat_in": theirs.num_mel_bins,
        "feat_out": -1,
        "n_layers": theirs.num_hidden_layers,
        "d_model": theirs.hidden_size,
        "n_heads": theirs.num_attention_heads,
        "ff_expansion_factor": theirs.intermediate_size // theirs.hidden_size,
        "use_bias": theirs.attention_bias,
        "subsampling": "dw_striding",
        "subsampling_factor": theirs.subsampling_factor,
        "subsampling_conv_channels": theirs.subsampling_conv_channels,
        "self_attention_model": "rel_pos",
        "att_context_size": [-1, -1],
        "xscaling": theirs.scale_input,
        "untie_biases": True,
        "pos_emb_max_len": theirs.max_position_embeddings,
        "conv_kernel_size": theirs.conv_kernel_size,
        "conv_norm_type": "batch_norm",
        "dropout": theirs.activation_dropout,
        "dropout_pre_encoder": theirs.dropout,
        "dropout_emb": theirs.dropout_positions,
        "dropout_att": theirs.attention_dropout,
    }


def _ctc(theirs: Any, pieces: list[str]) -> dict[str, Any]:
    if theirs.pad_token_id != len(pieces):
        raise ValueError("its blank is not its last token, as NeMo's is")
    decoder = {
        "_target_": f"{MODULES}.ConvASRDecoder",
        "feat_in": theirs.encoder_config.hidden_size,
        "num_classes": len(pieces),
        "vocabulary": pieces,
    }
    return {"ctc_reduction": "mean_batch", "decoder": decoder}


def _transducer(theirs: Any, pieces: list[str]) -> dict[str, Any]:
    if theirs.blank_token_id != len(pieces):
        raise ValueError("its blank is not its last token, as NeMo's is")
    width, durations = theirs.decoder_hidden_size, list(getattr(theirs, "durations", ()))
    sections: dict[str, Any] = {
        "model_defaults": {
            "enc_hidden": theirs.encoder_config.hidden_size,
            "pred_hidden": width,
            "joint_hidden": width,
        },
        "decoder": {
            "_target_": f"{MODULES}.RNNTDecoder",
            "blank_as_pad": True,
            "prednet": {
                "pred_hidden": width,
                "pred_rnn_layers": theirs.num_decoder_layers,
                "dropout": _TRANSDUCER_DROPOUT,
            },
        },
        "joint": {
            "_target_": f"{MODULES}.RNNTJoint",
            "num_extra_outputs": len(durations),
            "vocabulary": pieces,
            "jointnet": {
                "joint_hidden": width,
                "activation": theirs.hidden_act,
                "dropout": _TRANSDUCER_DROPOUT,
            },
        },
        "decoding": {
            "strategy": "greedy_batch",
            "greedy": {"max_symbols": theirs.max_symbols_per_step},
        },
        "loss": {"loss_name": "default"},
    }
    if durations:
        sections["model_defaults"] |= {
            "tdt_durations": durations,
            "num_tdt_durations": len(durations),
        }
        sections["decoding"] |= {"model_type": "tdt", "durations": durations}
        sections["loss"] = {"loss_name": "tdt", "tdt_kwargs": {"durations": durations}}
    return sections
