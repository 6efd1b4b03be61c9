"""What a `.nemo` file holds, told from its config alone: no NeMo class, and no weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from asrflow.base.errors import UserError, first_line
from asrflow.io.lookaheads import Lookahead, lookaheads_of
from asrflow.io.nemo_file import CONFIG_FILE, open_nemo, unreadable
from asrflow.io.rows import SAMPLE_RATE
from asrflow.tokenizer.loading import VOCAB_FILE, tokenizer_files_in_nemo

_FEATURE_STRIDE_SECONDS = 0.01
_TRANSDUCER = ("decoder", "joint", "loss", "decoding")


@dataclass(frozen=True)
class ModelInfo:
    network: dict[str, Any]
    """NeMo's `preprocessor` and `encoder` sections, as far as it has them."""
    head: str | None
    """The module that is a CTC output layer like ours, if there is one."""
    pieces: list[str]
    """What it writes, through whichever decoder. Empty for a self-supervised model."""
    tokenizer_type: str | None
    """bpe, wpe or agg; None for a model that writes characters, or nothing."""
    decoder: Literal["ctc", "transducer"] | None
    """What transcribes with no prompt. Of a hybrid's two, the CTC head."""
    mask_value: float
    """What SpecAugment filled its masks with."""
    transducer: dict[str, Any] = field(default_factory=dict)
    """The sections of its transducer, if it has one, without what follows from the pieces."""
    model_class: str = ""

    @classmethod
    def of_file(cls, nemo_path: Path) -> Self:
        with open_nemo(nemo_path) as archive:
            info = cls.of_config(archive.read(CONFIG_FILE).decode())
        if info is None:
            raise unreadable(nemo_path, f"its {CONFIG_FILE} is no config")
        if info.tokenizer_type == "wpe":  # the config lists its pieces in another order
            listing = tokenizer_files_in_nemo(nemo_path)[VOCAB_FILE].decode()
            info.pieces[:] = listing.removesuffix("\n").split("\n")
        return info

    @classmethod
    def of_config(cls, text: str) -> Self | None:
        # Read as bare strings, since YAML would make a boolean of the piece "no".
        bare = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        if not isinstance(bare, dict):
            return None
        try:
            config = OmegaConf.create(_without_vocabularies(text))
            network = _sections(config, "preprocessor", "encoder")
            transducer = _sections(config, *_TRANSDUCER) if "joint" in config else {}
            mask_value = OmegaConf.select(config, "spec_augment.mask_value") or 0.0
        except OmegaConfBaseException as error:
            raise yaml.YAMLError(first_line(error)) from error
        places = ("aux_ctc.decoder.vocabulary", "decoder.vocabulary", "joint.vocabulary", "labels")
        listings = (_at(bare, place) for place in places)
        pieces = next((each for each in listings if each and isinstance(each, list)), [])
        tokenizer_type = str(_at(bare, "tokenizer.type") or "").lower() or None
        decoder = _decoder(bare) if pieces else None
        head = _ctc_head(bare) if decoder == "ctc" else None
        if not decoder or not {"decoder", "joint"} <= transducer.keys():
            transducer = {}
        kind = _class_name(bare.get("target"))
        return cls(network, head, pieces, tokenizer_type, decoder, mask_value, transducer, kind)

    @property
    def is_hybrid(self) -> bool:
        return self.head == "ctc_decoder"

    @property
    def encoder(self) -> dict[str, Any]:
        return self.network.get("encoder", {})

    @property
    def encoder_class(self) -> str:
        return _class_name(self.encoder.get("_target_"))

    @property
    def lookaheads(self) -> list[Lookahead]:
        return lookaheads_of(self.network)

    def require_decoder(self, subject: str) -> None:
        if not self.decoder:
            raise UserError(
                f"{subject} has no CTC output or transducer that works from audio alone. "
                "Fine-tuning gives a Conformer one: name it as init_from in `asrflow train`."
            )

    def require_tunable(self, subject: str) -> None:
        encoder = self.encoder_class
        if encoder != "ConformerEncoder" or "preprocessor" not in self.network:
            raise UserError(
                f"{subject} has {f'the encoder {encoder}' if encoder else 'no speech encoder'}. "
                "Only a Conformer or FastConformer, with its preprocessor, can be tuned."
            )
        if (rate := self.network["preprocessor"].get("sample_rate", SAMPLE_RATE)) != SAMPLE_RATE:
            raise UserError(
                f"{subject} is for audio at {rate} Hz. Only a model for {SAMPLE_RATE} Hz can be "
                "tuned; audio at other rates is converted."
            )


def frame_factor(network: Mapping[str, Any]) -> float:
    """The length of an output frame, in tens of milliseconds."""
    encoder = network["encoder"]
    factor = encoder.get("subsampling_factor", 4) if encoder.get("subsampling", "striding") else 1
    if encoder.get("reduction"):
        factor *= encoder.get("reduction_factor", 1)
    stride = network["preprocessor"].get("window_stride", _FEATURE_STRIDE_SECONDS)
    return round(max(factor, 1) * stride / _FEATURE_STRIDE_SECONDS, 6)


def normalises_features(network: Mapping[str, Any]) -> bool:
    kind = network["preprocessor"].get("normalize", "per_feature")
    return kind in ("per_feature", "all_features")


def _sections(config: Any, *names: str) -> dict[str, Any]:
    return {
        name: OmegaConf.to_container(values, resolve=True)
        for name in names
        if isinstance(values := OmegaConf.select(config, name), DictConfig)
    }


def _without_vocabularies(config: str) -> str:
    """OmegaConf would take seconds over their thousands of pieces."""
    tree: Any = yaml.compose(config, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    left_out = ("labels", "aux_ctc", "vocabulary", "vocab_size", "num_classes")
    for node in (tree, *(section for key, section in tree.value if key.value in _TRANSDUCER)):
        if isinstance(node, yaml.MappingNode):
            node.value = [(key, value) for key, value in node.value if key.value not in left_out]
    return yaml.serialize(tree)


def _decoder(config: dict[str, Any]) -> Literal["ctc", "transducer"] | None:
    model = _class_name(config.get("target"))
    # Such a model's decoders read the encoder's output only after a prompt is mixed into it.
    prompt = str(_at(config, "model_defaults.initialize_prompt_feature")).lower() == "true"
    if prompt or model.endswith("WithPrompt") or "Classification" in model:
        return None
    if _ctc_head(config) or model.startswith("EncDecCTCModel"):
        return "ctc"
    # NeMo's batched decoders know only one blank.
    has_blanks = "multiblank" in str(_at(config, "loss.loss_name"))
    return "transducer" if "joint" in config and not has_blanks else None


def _ctc_head(config: dict[str, Any]) -> str | None:
    for module, section in (("ctc_decoder", "aux_ctc.decoder"), ("decoder", "decoder")):
        if _class_name(_at(config, f"{section}._target_")) == "ConvASRDecoder":
            return module
    return None


def _at(tree: Any, dotted_key: str) -> Any:
    for name in dotted_key.split("."):
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree


def _class_name(target: object) -> str:
    return str(target or "").rpartition(".")[2]
