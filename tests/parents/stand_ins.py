"""A tiny model of each family that NVIDIA publishes: NeMo's classes, its examples' options."""

import io
import json
import tarfile

import sentencepiece
import soundfile
import soxr
from omegaconf import OmegaConf

from asrflow.base.bundle import DEMO_DIR
from asrflow.base.files import read_json_lines
from asrflow.export.nemo_copy import model_config
from asrflow.io.nemo_file import CONFIG_FILE, WEIGHTS_FILE
from asrflow.tokenizer.loading import add_missing_vocabularies, load_tokenizer, tokenizer_files
from tests.support.models.demo import MODEL

MODULES = "nemo.collections.asr.modules"
WIDTH = 32
_FAST = {"subsampling": "dw_striding", "subsampling_factor": 8, "conv_kernel_size": 9}
_LIKE_PARAKEET = _FAST | {"use_bias": False, "xscaling": False}
_CACHE_AWARE = _FAST | {
    "causal_downsampling": True,
    "att_context_style": "chunked_limited",
    "att_context_size": [[70, 13], [70, 6], [70, 1], [70, 0]],
    "att_context_probs": [0.25] * 4,
    "conv_norm_type": "layer_norm",
    "conv_context_size": "causal",
}
_CONFORMER = {"subsampling": "striding", "subsampling_factor": 4, "conv_kernel_size": 31}
# The decoders, and what sets the encoder and the features apart.
FAMILIES = {
    "ctc": (("ctc",), _FAST | {"xscaling": False}, {}),
    "hybrid_rnnt": (("rnnt", "ctc"), _FAST, {}),
    "hybrid_tdt": (("tdt", "ctc"), _FAST | {"xscaling": False}, {}),
    "rnnt": (("rnnt",), _CONFORMER, {}),
    "tdt": (("tdt",), _LIKE_PARAKEET, {"features": 128}),
    "nest": ((), _FAST, {"pad_to": 16}),
    "cache_aware": (("rnnt", "ctc"), _CACHE_AWARE, {"normalize": "NA"}),
}


def demo_texts():
    manifests = sorted(DEMO_DIR.glob("train_*.json"))
    return [row["text"] for manifest in manifests for row in read_json_lines(manifest)]


def write_pieces(folder, texts, size=160):
    """A tokenizer folder as NeMo's script makes one."""
    folder.mkdir(parents=True, exist_ok=True)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=size,
        character_coverage=1.0,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
        num_threads=1,
    )
    add_missing_vocabularies(folder)
    return folder


def stand_in(family, tokenizer_folder, encoder=(), **more):
    """With random weights."""
    import torch
    from nemo.collections.asr import models

    decoders, own_encoder, own_features = FAMILIES[family]
    preprocessor = {
        "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
        "sample_rate": 16_000,
        "normalize": "per_feature",
        "window_size": 0.025,
        "window_stride": 0.01,
        "features": 80,
        "n_fft": 512,
        "dither": 1e-5,
        "pad_to": 0,
    } | own_features
    encoder = {
        "_target_": f"{MODULES}.ConformerEncoder",
        "feat_in": preprocessor["features"],
        "feat_out": -1,
        "n_layers": 1,
        "d_model": WIDTH,
        "n_heads": 2,
        "subsampling_conv_channels": 8,
        "self_attention_model": "rel_pos",
        "att_context_size": [-1, -1],
        "pos_emb_max_len": 5000,
        "stochastic_depth_drop_prob": 0.0,
        **own_encoder,
        **dict(encoder),
    }
    config = {
        "sample_rate": 16_000,
        "preprocessor": preprocessor,
        "spec_augment": {"_target_": f"{MODULES}.SpectrogramAugmentation"},
        "encoder": encoder,
    }
    ctc = {
        "_target_": f"{MODULES}.ConvASRDecoder",
        "feat_in": None,
        "num_classes": -1,
        "vocabulary": [],
    }
    if decoders:
        config["tokenizer"] = {"dir": str(tokenizer_folder), "type": "bpe"}
    if not decoders:
        kind, config = models.EncDecDenoiseMaskedTokenPredModel, config | _masked_prediction()
    elif decoders == ("ctc",):
        kind, config = models.EncDecCTCModelBPE, config | {"decoder": ctc}
    else:
        kind, config = models.EncDecRNNTBPEModel, config | _transducer(decoders[0], encoder)
        if "ctc" in decoders:
            kind = models.EncDecHybridRNNTCTCBPEModel
            config["aux_ctc"] = {"ctc_loss_weight": 0.3, "decoder": ctc}
    torch.manual_seed(1)
    return kind(OmegaConf.create(config | more)).eval()


def _transducer(kind, encoder):
    config = {
        "model_defaults": {"enc_hidden": encoder["d_model"], "pred_hidden": 16, "joint_hidden": 16},
        "decoder": {
            "_target_": f"{MODULES}.RNNTDecoder",
            "blank_as_pad": True,
            "prednet": {"pred_hidden": 16, "pred_rnn_layers": 1},
        },
        "joint": {
            "_target_": f"{MODULES}.RNNTJoint",
            "fuse_loss_wer": True,
            "fused_batch_size": 4,
            "jointnet": {"joint_hidden": 16, "activation": "relu"},
        },
        "decoding": {"strategy": "greedy_batch", "greedy": {"max_symbols": 2}, "beam": {}},
        "loss": {"loss_name": "default"},
    }
    if kind == "tdt":
        durations = [0, 1, 2, 3, 4]
        config["model_defaults"] |= {"tdt_durations": durations, "num_tdt_durations": 5}
        config["joint"]["num_extra_outputs"] = len(durations)
        config["decoding"] |= {"model_type": "tdt", "durations": durations}
        config["loss"] = {"loss_name": "tdt", "tdt_kwargs": {"durations": durations, "sigma": 0.02}}
    return config


def _masked_prediction():
    codes = {"num_classes": 64, "squeeze_single": False}
    return {
        **codes,
        "num_books": 1,
        "mask_position": "pre_conv",
        "masking": {"_target_": f"{MODULES}.RandomBlockMasking", "feat_in": 80, "block_size": 40},
        "quantizer": {
            "_target_": f"{MODULES}.RandomProjectionVectorQuantizer",
            **codes,
            "feat_in": 80,
            "code_dim": 16,
            "num_books": 1,
            "combine_time_steps": 8,
        },
        "decoder": {"_target_": f"{MODULES}.MultiSoftmaxDecoder", "feat_in": WIDTH, **codes},
        "loss": {"_target_": "nemo.collections.asr.losses.MultiMLMLoss", "combine_time_steps": 8},
    }


def weightless(path, tokenizer_folder=None, changes=(), filler_bytes=0):
    """The demo's model with another tokenizer or config: enough for all that precedes training."""
    config, files = model_config(MODEL), tokenizer_files(tokenizer_folder or MODEL)
    if tokenizer_folder:
        config.decoder.vocabulary = load_tokenizer(tokenizer_folder).pieces
    config.tokenizer = {"type": "bpe" if "tokenizer.model" in files else "wpe"}
    for key, value in dict(changes).items():
        OmegaConf.update(config, key, value, merge=False)
    files[CONFIG_FILE] = OmegaConf.to_yaml(config).encode()
    files[WEIGHTS_FILE] = bytes(filler_bytes)
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def in_a_higher_voice(folder, name, rows):
    """A manifest of these rows played a quarter faster, which the demo's model often mishears."""
    records = []
    for number, row in enumerate(rows):
        clip = folder / f"{name}{number}.wav"
        soundfile.write(clip, soxr.resample(row.load_audio(), 20_000, 16_000), 16_000)
        record = {"audio_filepath": str(clip), "duration": soundfile.info(clip).duration}
        records.append(json.dumps(record | {"text": row.text}) + "\n")
    (folder / f"{name}.json").write_text("".join(records))
    return folder / f"{name}.json"
