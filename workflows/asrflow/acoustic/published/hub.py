"""From a published model's name, or its folder, to a `.nemo` file or a folder of transformers."""

import io
import json
import os
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from yaml import YAMLError

from asrflow.acoustic.huggingface import files as transformers_files
from asrflow.acoustic.logs import library_logs_to
from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.published import parakeet
from asrflow.base.console import note
from asrflow.base.errors import UserError, first_line
from asrflow.base.files import digest_file, digest_json, link_or_copy, replacing
from asrflow.base.settings import absolute
from asrflow.io.nemo_file import CONFIG_FILE

HUGGING_FACE = "hf:"
# Hugging Face's `owner/name`, or a name as NeMo's own catalogue has them.
PUBLISHED_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|(?:stt_|ssl_|parakeet[-_])[\w.-]+")
# NeMo packs the tokenizer and the config before the weights.
_BYTES_BEFORE_CONFIG = 16 * 2**20

Check = Callable[[ModelInfo], None]
"""Raises for a model that will not do. It sees the config before the weights come."""


def fetch_model(ref: str, cache_dir: Path, check: Check) -> Path:
    """A `.nemo` file, or the folder of a Whisper or another CTC model of transformers.

    The file is the workspace's own, since compute nodes may have no network, and since a name
    must go on meaning the same weights.
    """
    name, folder = ref.removeprefix(HUGGING_FACE), local_folder(ref)
    if not (own := fetched_path(ref, cache_dir)).exists():
        found = folder or _download(name, own.with_suffix(".log"), check)
        if parakeet.is_parakeet(found):
            found = _converted(found, None if folder else name, own.with_suffix(".log"))
        if found.is_dir():
            return found
        if not tarfile.is_tarfile(found):
            raise UserError(f"{found}, the download of {name}, is no .nemo file. Delete it.")
        link_or_copy(found, own)
    return own


def local_folder(ref: str) -> Path | None:
    name = ref.removeprefix(HUGGING_FACE)
    return absolute(name) if name and absolute(name).is_dir() else None


def is_model_folder(path: Path) -> bool:
    return (path / "config.json").is_file() or any(path.glob("*.nemo"))


def fetched_path(ref: str, cache_dir: Path) -> Path:
    """Where a workspace keeps the `.nemo` file of this name or folder, if it needs one."""
    name = ref.removeprefix(HUGGING_FACE).replace("/", "--")
    if folder := local_folder(ref):
        if not parakeet.is_parakeet(folder):
            return _model_in(folder, ref)
        name = f"{folder.name}-{transformers_files.digest_folder(folder)[:16]}"
    return cache_dir / "hub" / f"{name}.nemo"


def model_digest(path: Path) -> str:
    """That of a converted model follows its source files, and not the torch that packed it."""
    if path.is_dir():
        return transformers_files.digest_folder(path)
    source = source_of(path)
    return source.digest if source else digest_file(path)


def source_of(path: Path) -> parakeet.Source | None:
    """None unless this is a `.nemo` file as the conversion wrote it."""
    with suppress(OSError, tarfile.TarError), tarfile.open(path, "r:") as archive:
        first = archive.next()
        if first and first.name == parakeet.SOURCE_FILE and (file := archive.extractfile(first)):
            return parakeet.Source(**json.load(file))
    return None


def repository_and_licence(ref: str, cache_dir: Path) -> tuple[str | None, str | None]:
    """Of a file, a folder or a published name, as far as they are known without the network."""
    from huggingface_hub import try_to_load_from_cache

    name = ref.removeprefix(HUGGING_FACE)
    is_name = PUBLISHED_NAME.fullmatch(name) and not os.path.exists(name)
    path = fetched_path(ref, cache_dir) if is_name else Path(name)
    if source := source_of(path):
        return source.repository, source.license
    if path.parent != cache_dir / "hub":
        return None, _licence_in(path)
    name = path.stem.replace("--", "/")
    repository = name if "/" in name else f"nvidia/{name}"
    if isinstance(card := try_to_load_from_cache(repository, "README.md"), str):
        return repository, _licence_in(Path(card).parent)
    return name if "/" in name else None, None


def _licence_in(folder: Path) -> str | None:
    from huggingface_hub import metadata_load

    card = metadata_load(folder / "README.md") if (folder / "README.md").is_file() else None
    return (card or {}).get("license")


def _model_in(folder: Path, ref: str) -> Path:
    if nemo_files := [path.name for path in sorted(folder.glob("*.nemo"))]:
        return folder / _only_model(nemo_files, str(folder))
    transformers_files.require_runnable(folder, ref)
    transformers_files.weights_among(os.listdir(folder), ref)
    return folder


def _only_model(nemo_files: Sequence[str], repository: str) -> str:
    if (usual := f"{PurePosixPath(repository).name}.nemo") in nemo_files:
        return usual
    if len(nemo_files) > 1:
        raise UserError(
            f"{repository} holds several models ({', '.join(nemo_files)}). Give the path of the "
            "one that you want, after downloading it if need be."
        )
    return nemo_files[0]


def _converted(folder: Path, repository: str | None, log: Path) -> Path:
    """Beside the Hub's own cache, so that workspaces share it."""
    from huggingface_hub import cached_assets_path

    digest = digest_json([parakeet.VERSION, transformers_files.digest_folder(folder)])
    source = parakeet.Source(digest, repository, _licence_in(folder))
    path = cached_assets_path("asrflow", "converted") / f"{digest_json(vars(source))[:32]}.nemo"
    if not path.exists():
        note(f"Converting {repository or folder} to a .nemo file, once.")
        with replacing(path) as scratch:
            parakeet.convert(folder, source, scratch, log)
    return path


def _download(name: str, log: Path, check: Check) -> Path:
    """Into Hugging Face's own cache, which serves alone when there is no network."""
    from huggingface_hub import hf_hub_download, hf_hub_url
    from huggingface_hub.utils import build_hf_headers

    with _explaining_failure(name):
        if "/" not in name and (found := _from_the_catalogue(name, log, check)):
            return found
        # NVIDIA's newer models are on the Hub alone.
        repository = name if "/" in name else f"nvidia/{name}"
        listed, is_online = _files_of(repository)

        def fetch(files: Sequence[str]) -> list[Path]:
            return [Path(hf_hub_download(repository, file)) for file in files]

        if nemo_files := [file for file in listed if file.endswith(".nemo")]:
            file = _only_model(nemo_files, repository)
            if is_online:
                _check_start(hf_hub_url(repository, file), build_hf_headers(), check)
            return fetch([file, *{"README.md"} & {*listed}])[0]
        patterns = (*transformers_files.SMALL_FILES, "README.md")
        small = [f for f in listed if "/" not in f and any(fnmatch(f, p) for p in patterns)]
        if "config.json" not in small:
            raise UserError(f"{name} holds no .nemo file and no model of transformers.")
        transformers_files.require_runnable(folder := fetch(small)[0].parent, name)
        fetch(transformers_files.weights_among(listed, name))
        return folder


def _files_of(repository: str) -> tuple[list[str], bool]:
    """Those on the Hub or, where it cannot be reached, those in its cache; and which it was."""
    from huggingface_hub import HfApi, constants, scan_cache_dir

    try:
        return HfApi().list_repo_files(repository), True
    except Exception:
        cached = scan_cache_dir().repos if os.path.isdir(constants.HF_HUB_CACHE) else ()
        for repo in cached:
            if repo.repo_id == repository and (main := repo.refs.get("main")):
                paths = (file.file_path.relative_to(main.snapshot_path) for file in main.files)
                return sorted(path.as_posix() for path in paths), False
        raise


def _from_the_catalogue(name: str, log: Path, check: Check) -> Path | None:
    from huggingface_hub import cached_assets_path
    from huggingface_hub.file_download import http_get

    with library_logs_to(log):
        from nemo.collections.asr.models import ASRModel, SpeechEncDecSelfSupervisedModel
        from nemo.utils.data_utils import resolve_cache_dir

        kinds = (ASRModel, SpeechEncDecSelfSupervisedModel)
        listed = [model for kind in kinds for model in kind.list_available_models()]
    url = next((model.location for model in listed if model.pretrained_model_name == name), None)
    if url is None:
        return None
    file = PurePosixPath(url)
    cached = resolve_cache_dir().glob(f"{file.stem}/*/{file.name}")
    if not (path := next(cached, cached_assets_path("asrflow", "ngc") / f"{name}.nemo")).exists():
        _check_start(url, {}, check)
        with replacing(path) as scratch, scratch.open("wb") as target:
            http_get(url, target, displayed_filename=file.name)
    return path


def _check_start(url: str, headers: dict[str, str], check: Check) -> None:
    """Whatever goes wrong here is left for the download to retry, or to report."""
    from huggingface_hub.utils import get_session

    start, info = b"", None
    with (
        suppress(Exception),
        get_session().stream("GET", url, headers=headers, follow_redirects=True) as response,
    ):
        for chunk in response.iter_bytes(2**20):
            if (info := _info_in(start := start + chunk)) or len(start) >= _BYTES_BEFORE_CONFIG:
                break
    if info:
        check(info)


def _info_in(start: bytes) -> ModelInfo | None:
    """None unless these first bytes of an archive hold the whole config."""
    damage = (tarfile.TarError, EOFError, UnicodeDecodeError, YAMLError)
    with suppress(*damage), tarfile.open(fileobj=io.BytesIO(start), mode="r|*") as archive:
        for member in archive:
            is_config = PurePosixPath(member.name).name == CONFIG_FILE
            if is_config and (file := archive.extractfile(member)):
                return ModelInfo.of_config(file.read().decode())
    return None


@contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    try:
        yield
    except UserError:
        raise
    except GatedRepoError as error:
        raise UserError(
            f"{name} is a gated model. Ask for access on its page of the Hugging Face Hub, and "
            "set HF_TOKEN to a token of that account."
        ) from error
    # The Hub's client passes on whatever the network raises.
    except Exception as error:
        remedy = "Run the command again or, with no network, give a .nemo file or a folder."
        if isinstance(error, RepositoryNotFoundError):
            remedy = "Check the name. A private model needs HF_TOKEN."
        raise UserError(
            f"{name} is no file, no folder, no artifact of this workspace, and could not be "
            f"downloaded ({first_line(error)}). {remedy}"
        ) from error
