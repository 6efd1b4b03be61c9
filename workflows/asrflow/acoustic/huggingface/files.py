"""A folder of transformers: what kind of model it holds, and which of its files count."""

import fnmatch
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from asrflow.base.errors import UserError, first_line
from asrflow.base.files import digest_file, digest_json, read_json

SMALL_FILES = ("*.json", "*.txt", "*.model")
# A repository often holds the same weights in several formats. The first that it has is used.
_WEIGHTS = (("model.safetensors", "model-*.safetensors"), ("pytorch_model.bin", "pytorch_model-*"))


def require_runnable(folder: Path, ref: str) -> None:
    found = architecture(folder)
    if not (is_whisper(folder) or is_ctc(folder) or found.startswith("ParakeetFor")):
        raise UserError(
            f"{ref} is {found or 'no model of transformers'}, and a Parakeet or a Whisper or CTC "
            "model is needed, such as nvidia/parakeet-tdt-0.6b-v3."
        )


def weights_among(files: Sequence[str], ref: str) -> list[str]:
    for patterns in _WEIGHTS:
        if found := [file for pattern in patterns for file in fnmatch.filter(files, pattern)]:
            return found
    raise UserError(f"{ref} has no model.safetensors or pytorch_model.bin. Name another model.")


def is_whisper(path: Path) -> bool:
    return architecture(path) == "WhisperForConditionalGeneration"


def is_ctc(path: Path) -> bool:
    return architecture(path).endswith("ForCTC")


def digest_folder(folder: Path) -> str:
    names = os.listdir(folder)
    small = [name for pattern in SMALL_FILES for name in fnmatch.filter(names, pattern)]
    files = (*small, *weights_among(names, str(folder)))
    return digest_json({name: digest_file(folder / name) for name in files})


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    try:
        yield
    # Each of the file formats has errors of its own.
    except Exception as error:
        raise UserError(
            f"the model in {folder} cannot be loaded ({first_line(error)}). It needs its weights, "
            "its tokenizer and its feature extractor, as `save_pretrained` writes them."
        ) from error


def architecture(folder: Path) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(read_json(folder / "config.json")["architectures"][0])
    return ""
