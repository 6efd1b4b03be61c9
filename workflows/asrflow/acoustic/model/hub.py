"""Fetching a published `.nemo` file by its name, and giving up early on one that will not do."""

import io
import re
import shutil
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from yaml import YAMLError

from asrflow.acoustic.chatter import chatter_to
from asrflow.acoustic.model.info import ModelInfo
from asrflow.base.console import note, progress
from asrflow.base.errors import UserError, first_line
from asrflow.base.files import replacing
from asrflow.io.nemo_file import CONFIG_FILE

# Hugging Face's `owner/name`, or a name as NeMo's own catalogue has them.
PUBLISHED_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|(?:stt_|ssl_|parakeet[-_])[\w.-]+")
# NeMo packs the tokenizer and the config before the weights.
_CHUNK_BYTES, _MOST_CHUNKS_BEFORE_CONFIG = 2**20, 16
_TIMEOUT_SECONDS = 60

Check = Callable[[ModelInfo], None]
Source = Path | tuple[str, dict[str, str]]
"""A file that NeMo or Hugging Face's client has cached, or else an address and its headers."""


def download(name: str, path: Path, check: Check) -> None:
    """`check` raises for a model that will not do. It sees the config before the weights come."""
    import requests

    try:
        listed = None if "/" in name else _in_the_catalogue(name, path.with_suffix(".log"))
        # NVIDIA's newer models are on the Hub alone.
        source = listed or _on_the_hub(name if "/" in name else f"nvidia/{name}")
        with replacing(path) as scratch:
            if isinstance(source, Path):
                shutil.copyfile(source, scratch)
            else:
                url, headers = source
                with requests.get(
                    url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS
                ) as response:
                    response.raise_for_status()
                    size = int(response.headers.get("Content-Length", 0)) or None
                    note(f"Downloading {name} to {path}")
                    _save(response.iter_content(_CHUNK_BYTES), size, scratch, check)
            if not tarfile.is_tarfile(scratch):
                raise tarfile.TarError("what came is no .nemo file")
    except UserError:
        raise
    # The Hub's client passes on whatever the network raises.
    except Exception as error:
        raise UserError(
            f"{name} is no file, no artifact of this workspace, and could not be "
            f"downloaded ({first_line(error)}). With no network, give a .nemo file."
        ) from error


def _in_the_catalogue(name: str, log: Path) -> Source | None:
    with chatter_to(log):
        from nemo.collections.asr.models import ASRModel, SpeechEncDecSelfSupervisedModel
        from nemo.utils.data_utils import resolve_cache_dir

        kinds = (ASRModel, SpeechEncDecSelfSupervisedModel)
        listed = [model for kind in kinds for model in kind.list_available_models()]
    for model in listed:
        if model.pretrained_model_name == name:
            file = PurePosixPath(model.location)
            cached = resolve_cache_dir().glob(f"{file.stem}/*/{file.name}")
            return next(cached, (model.location, {}))
    return None


def _on_the_hub(repository: str) -> Source:
    from huggingface_hub import HfApi, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.utils import build_hf_headers

    usual = f"{repository.partition('/')[2]}.nemo"
    if isinstance(cached := try_to_load_from_cache(repository, usual), str):
        return Path(cached)
    files = [file for file in HfApi().list_repo_files(repository) if file.endswith(".nemo")]
    if not files:
        raise UserError(
            f"{repository} on the Hugging Face Hub holds no .nemo file. Name a NeMo model; align, "
            f"label, audit and transcribe also take one of transformers, as hf:{repository}."
        )
    if usual not in files and len(files) > 1:
        raise UserError(
            f"{repository} holds several models ({', '.join(files)}). Download the one that you "
            "want, and give its path."
        )
    return hf_hub_url(repository, usual if usual in files else files[0]), build_hf_headers()


def _save(chunks: Iterator[bytes], size: int | None, path: Path, check: Check) -> None:
    start, info = b"", None
    with path.open("wb") as file, progress("downloading", size, "bytes") as bar:
        for chunk in chunks:
            if info is None and len(start) < _MOST_CHUNKS_BEFORE_CONFIG * _CHUNK_BYTES:
                start += chunk
                if info := _info_in(start):
                    check(info)
            file.write(chunk)
            bar.advance(len(chunk))


def _info_in(start: bytes) -> ModelInfo | None:
    """None unless these first bytes of an archive hold the whole config."""
    damage = (tarfile.TarError, EOFError, UnicodeDecodeError, YAMLError)
    with suppress(*damage), tarfile.open(fileobj=io.BytesIO(start), mode="r|*") as archive:
        for member in archive:
            is_config = PurePosixPath(member.name).name == CONFIG_FILE
            if is_config and (file := archive.extractfile(member)):
                return ModelInfo.of_config(file.read().decode())
    return None
