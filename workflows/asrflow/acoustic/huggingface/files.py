"""`hf:NAME` as a folder on this machine, and what kind of model it holds."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partialmethod
from pathlib import Path

from asrflow.base.errors import UserError, first_line
from asrflow.base.files import digest_file, digest_json, read_json
from asrflow.base.settings import absolute

HUGGING_FACE = "hf:"
_SMALL_FILES = ("*.json", "*.txt", "*.model")
# A repository often holds the same weights in several formats. The first that it has is used.
_WEIGHTS = (("model.safetensors", "model-*.safetensors"), ("pytorch_model.bin", "pytorch_model-*"))


def find_folder(ref: str) -> tuple[Path, str]:
    """The model's folder, downloaded if need be, and a REF that means it from anywhere."""
    name = ref.removeprefix(HUGGING_FACE)
    is_local = bool(name) and absolute(name).is_dir()
    folder = absolute(name) if is_local else _download(name, _SMALL_FILES)
    if not is_whisper(folder) and not is_ctc(folder):
        raise UserError(
            f"{ref} is {_architecture(folder) or 'no model of transformers'}, and a Whisper or "
            "CTC model is needed, such as hf:openai/whisper-small."
        )
    for patterns in _WEIGHTS:
        if not is_local:
            folder = _download(name, patterns)
        if _files(folder, patterns):
            return folder, f"{HUGGING_FACE}{folder}" if is_local else ref
    raise UserError(f"{ref} has no model.safetensors or pytorch_model.bin. Name another model.")


def is_whisper(path: Path) -> bool:
    return _architecture(path) == "WhisperForConditionalGeneration"


def is_ctc(path: Path) -> bool:
    return _architecture(path).endswith("ForCTC")


def digest_folder(folder: Path) -> str:
    weights = next(filter(None, (_files(folder, patterns) for patterns in _WEIGHTS)))
    files = (*_files(folder, _SMALL_FILES), *weights)
    return digest_json({file.name: digest_file(file) for file in files})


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


def _architecture(folder: Path) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(read_json(folder / "config.json")["architectures"][0])
    return ""


def _files(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [file for pattern in patterns for file in folder.glob(pattern)]


def _download(name: str, patterns: tuple[str, ...]) -> Path:
    """Into Hugging Face's own cache, which serves alone when there is no network."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class OnlyIfSlow(tqdm):
        __init__ = partialmethod(tqdm.__init__, delay=2)

    try:
        return Path(snapshot_download(name, allow_patterns=list(patterns), tqdm_class=OnlyIfSlow))
    # The client passes on whatever the network raises.
    except Exception as error:
        raise UserError(
            f"hf:{name} is no folder, and could not be downloaded ({first_line(error)}). "
            "Check the name; with no network, give hf:FOLDER."
        ) from error
