"""The `.nemo` file as an export ships it: a model with one head, as Riva takes it."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from omegaconf import OmegaConf

from asrflow.acoustic.model.info import ModelInfo
from asrflow.base.console import note
from asrflow.export.heads import HEADS
from asrflow.io.lookaheads import Lookahead
from asrflow.io.nemo_file import CONFIG_FILE, WEIGHTS_FILE, open_nemo, rewrite_nemo
from asrflow.tokenizer.loading import parse_model

_MODELS = "nemo.collections.asr.models"
_OF_THE_TRANSDUCER = ("decoder", "joint", "decoding", "loss", "model_defaults")
_ABSOLUTE = re.compile(r"(~|[A-Za-z]:|\w+:/)?[/\\][^/\\]")


def model_config(nemo: Path) -> Any:
    with open_nemo(nemo) as archive:
        return OmegaConf.create(archive.read(CONFIG_FILE).decode())


def copy_nemo(source: Path, target: Path, head: str, lookahead: Lookahead | None = None) -> None:
    """The same weights and tokenizer. The config loses every folder that it names.

    `lookahead` becomes the first of the model's, which NeMo and Riva take as its default.
    """
    config, replaced = model_config(source), dict(_tokenizers_without_paths(source))
    if ModelInfo.of_file(source).is_hybrid:
        from asrflow.acoustic.model.weights import one_side_of

        note(f"The model is a hybrid. Its {HEADS[head].name} head is exported (decoding.head).")
        config, replaced[WEIGHTS_FILE] = _with_one_head(config, head), one_side_of(source, head)
    config = OmegaConf.create(_without_folders(OmegaConf.to_container(config)))
    # Riva, unlike NeMo, does not count the vocabulary where the number is left open.
    if OmegaConf.select(config, "decoder.num_classes") == -1 and config.decoder.get("vocabulary"):
        config.decoder.num_classes = len(config.decoder.vocabulary)
    if lookahead:
        _put_first(config.encoder, [lookahead.left, lookahead.right])
    rewrite_nemo(source, target, {CONFIG_FILE: OmegaConf.to_yaml(config).encode(), **replaced})


def _with_one_head(hybrid: Any, head: str) -> Any:
    config: Any = OmegaConf.to_container(hybrid, resolve=True)
    ctc, model_class = config.pop("aux_ctc"), "EncDecRNNT{}Model"
    if head == "ctc":
        config = {name: value for name, value in config.items() if name not in _OF_THE_TRANSDUCER}
        config |= {name: ctc[name] for name in ("decoder", "decoding") if name in ctc}
        model_class = "EncDecCTCModel{}"
    config["target"] = f"{_MODELS}.{model_class}".format("BPE" if "tokenizer" in config else "")
    return OmegaConf.create(config)


def _without_folders(value: Any, key: object = None) -> Any:
    """Such as those of the tokenizer and of the training data. NeMo finds its own files by name."""
    if key in ("vocabulary", "labels"):
        return value
    if isinstance(value, dict):
        return {name: _without_folders(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_without_folders(part, key) for part in value]
    if key == "dir" and value:
        return "."
    is_path = isinstance(value, str) and _ABSOLUTE.match(value)
    return PureWindowsPath(value).name if is_path else value


def _tokenizers_without_paths(nemo: Path) -> Iterator[tuple[str, bytes]]:
    """SentencePiece notes in its model where it read the text and wrote the result."""
    with open_nemo(nemo) as archive:
        for name in (name for name in archive if name.endswith(".model")):
            model = parse_model(archive.read(name))
            model.trainer_spec.ClearField("input")
            model.trainer_spec.ClearField("model_prefix")
            model.normalizer_spec.ClearField("normalization_rule_tsv")
            yield name, model.SerializeToString()


def _put_first(encoder: Any, context: list[int]) -> None:
    if context in (contexts := list(encoder.att_context_size)):
        place = contexts.index(context)
        for name in filter(encoder.get, ("att_context_size", "att_context_probs")):
            values = list(encoder[name])
            encoder[name] = [values.pop(place), *values]
