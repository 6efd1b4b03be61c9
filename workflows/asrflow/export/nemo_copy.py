"""The `.nemo` file as an export ships it, and its config. Neither needs NeMo."""

import io
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

from omegaconf import OmegaConf

from asrflow.io.lookaheads import Lookahead
from asrflow.io.nemo_file import CONFIG_FILE, open_nemo


def model_config(nemo: Path) -> Any:
    with open_nemo(nemo) as archive:
        return OmegaConf.create(archive.read(CONFIG_FILE).decode())


def tokenizer_type(nemo: Path) -> str:
    """NeMo's `bpe`, `wpe` or `agg`; `char` with no tokenizer."""
    return OmegaConf.select(model_config(nemo), "tokenizer.type", default="char").lower()


def copy_nemo(source: Path, target: Path, lookahead: Lookahead | None = None) -> None:
    """The same weights and tokenizer. The config loses the folder that the tokenizer came from.

    `lookahead` becomes the first of the model's, which NeMo and Riva take as its default.
    """
    config = model_config(source)
    before = OmegaConf.to_yaml(config)
    if "dir" in (config.get("tokenizer") or ()):
        config.tokenizer.dir = "."
    # Riva, unlike NeMo, does not count the vocabulary where the number is left open.
    if OmegaConf.select(config, "decoder.num_classes") == -1 and config.decoder.get("vocabulary"):
        config.decoder.num_classes = len(config.decoder.vocabulary)
    if lookahead:
        _put_first(config.encoder, [lookahead.left, lookahead.right])
    if (text := OmegaConf.to_yaml(config)) == before:
        shutil.copyfile(source, target)
        return
    with tarfile.open(source) as original, tarfile.open(target, "w") as copy:
        for member in original:
            content = original.extractfile(member) if member.isfile() else None
            if PurePosixPath(member.name).name == CONFIG_FILE:
                content, member.size = io.BytesIO(text.encode()), len(text.encode())
            copy.addfile(member, content)


def _put_first(encoder: Any, context: list[int]) -> None:
    if context in (contexts := list(encoder.att_context_size)):
        place = contexts.index(context)
        for name in filter(encoder.get, ("att_context_size", "att_context_probs")):
            values = list(encoder[name])
            encoder[name] = [values.pop(place), *values]
