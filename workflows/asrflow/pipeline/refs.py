"""The one reading of a REF: `--from`, `init_from`, `continue_from`, `tokenizer.dir`, sources."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.published.hub import (
    HUGGING_FACE,
    PUBLISHED_NAME,
    Check,
    fetch_model,
    fetched_path,
    is_model_folder,
    local_folder,
    model_digest,
)
from asrflow.base.errors import UserError
from asrflow.base.settings import absolute
from asrflow.pipeline.graph import stages
from asrflow.store.artifact import RECORD_NAME, Artifact
from asrflow.store.refs import resolve
from asrflow.store.store import Store

MODEL_FILE = "model.nemo"


def resolve_ref(
    store: Store,
    ref: str,
    stage: str | None,
    setting: str,
    check: Check | None = None,
    downloads: bool = True,
) -> Artifact | Path:
    """The artifact of `stage` that `ref` stands for, or else a file or folder outside the store.

    A REF is a key or its prefix, a name, `latest`, `STAGE/` and one of those, a path, or the
    name or folder of a published model. `setting` is where it was typed, for messages. `check`
    may refuse a published model before its weights are downloaded.
    """
    if stage and ref.startswith(HUGGING_FACE):
        return _published(store, ref, check, downloads)
    path = absolute(ref)
    if path.exists() and path.resolve().is_relative_to(store.folder.resolve()):
        label = "/".join(path.resolve().relative_to(store.folder.resolve()).parts[:2])
        if (store.folder / label / RECORD_NAME).is_file():
            return resolve(store, label, stage)
    if path.suffix == ".nemo" and not path.is_file():
        raise UserError(f"{setting}{ref} does not exist: there is no such file. Check the path.")
    # A bare word is first taken for a name or a key; only a tokenizer may be a folder.
    is_there = path.is_file() or (path.is_dir() and stage == "tokenizer")
    if is_there and (path.suffix or "/" in ref or path.is_dir()):
        return path
    try:
        return resolve(store, ref, stage)
    except UserError as error:
        if is_there:
            return path
        is_name = PUBLISHED_NAME.fullmatch(ref) and not _is_local(ref)
        if stage is None or not (is_model_folder(path) or is_name):
            subject = f"{setting}{ref} " + (
                "is a folder" if path.is_dir() else "does not exist as a path"
            )
            raise UserError(f"{subject}, and {error}") from error
    return _published(store, ref, check, downloads)


def _published(store: Store, ref: str, check: Check | None, downloads: bool) -> Path:
    if not downloads:
        return fetched_path(ref, store.cache_dir)
    return fetch_model(ref, store.cache_dir, check or (lambda _: None))


def _is_local(ref: str) -> bool:
    """Whether what stands before the slash is a stage or a folder, and so no owner on the hub."""
    first = ref.partition("/")[0]
    return first in stages() or os.path.isdir(first)


@dataclass(frozen=True)
class TrainedModel:
    """A `.nemo` file or a Hugging Face folder. One from elsewhere has no artifacts."""

    path: Path
    digest: str
    artifact: Artifact | None = None
    tokenizer: Artifact | None = None
    merge: Artifact | None = None
    published: str | None = None
    """The name or folder that it was fetched or converted from."""

    @property
    def ref(self) -> str:
        return self.published or lasting_ref(self.artifact or self.path)

    @classmethod
    def named(cls, store: Store, ref: str, setting: str) -> "TrainedModel":
        def can_transcribe(info: ModelInfo) -> None:
            info.require_decoder(f"{setting}{ref}")

        model = cls.of(store, resolve_ref(store, ref, "train", setting, can_transcribe))
        if model.artifact or os.path.isfile(absolute(ref)):
            return model
        return replace(model, published=lasting_name(ref))

    @classmethod
    def of(cls, store: Store, found: Artifact | Path) -> "TrainedModel":
        if isinstance(found, Path):
            return cls(found, model_digest(found))
        sources = (store.input_of(found, "tokenizer"), store.input_of(found, "merge"))
        return cls(found.path / MODEL_FILE, found.digest(MODEL_FILE), found, *sources)


def lasting_name(ref: str) -> str:
    """A published model's name as it is; its folder, so that it means the same from anywhere."""
    return f"{HUGGING_FACE}{folder}" if (folder := local_folder(ref)) else ref


def lasting_ref(found: Artifact | Path) -> str:
    """A REF that will mean the same later, whatever becomes of names and `latest`."""
    return str(found) if isinstance(found, Path) else found.label
