"""The one reading of a REF: `--from`, `init_from`, `continue_from`, `tokenizer.dir`, sources."""

import os
from dataclasses import dataclass
from pathlib import Path

from asrflow.acoustic.huggingface.files import HUGGING_FACE, digest_folder, find_folder
from asrflow.acoustic.model.hub import PUBLISHED_NAME, Check, download
from asrflow.acoustic.model.info import ModelInfo
from asrflow.base.errors import UserError
from asrflow.base.files import digest_file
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
    name of a published model. `setting` is where it was typed, for messages. `check` may refuse
    a published model before its weights are downloaded; by default a model needs a CTC output.
    """
    if ref.startswith(HUGGING_FACE):
        raise UserError(
            f"{setting}{ref}: only align, label, audit and transcribe take a model of Hugging "
            "Face's transformers. Here, name a model that asrflow trained, or a .nemo file."
        )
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
        if stage is None or not PUBLISHED_NAME.fullmatch(ref) or _is_local(ref):
            subject = f"{setting}{ref} " + (
                "is a folder" if path.is_dir() else "does not exist as a path"
            )
            raise UserError(f"{subject}, and {error}") from error

    def can_decode(info: ModelInfo) -> None:
        if stage == "train":
            info.require_ctc_output(f"{setting}{ref}")

    # Fetched once, before any rank starts, since compute nodes may have no network.
    fetched = fetched_path(store, ref)
    if downloads and not fetched.exists():
        download(ref, fetched, check or can_decode)
    return fetched


def fetched_path(store: Store, published_name: str) -> Path:
    return store.root / "cache" / "hub" / f"{published_name.replace('/', '--')}.nemo"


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
    hugging_face_ref: str | None = None

    @property
    def ref(self) -> str:
        return self.hugging_face_ref or lasting_ref(self.artifact or self.path)

    @classmethod
    def named(cls, store: Store, ref: str, setting: str) -> "TrainedModel":
        """As `resolve_ref` finds it, or `hf:NAME`."""
        if not ref.startswith(HUGGING_FACE):
            return cls.of(store, resolve_ref(store, ref, "train", setting))
        folder, lasting = find_folder(ref)
        return cls(folder, digest_folder(folder), hugging_face_ref=lasting)

    @classmethod
    def of(cls, store: Store, found: Artifact | Path) -> "TrainedModel":
        if isinstance(found, Path):
            return cls(found, digest_file(found))
        sources = (store.input_of(found, "tokenizer"), store.input_of(found, "merge"))
        return cls(found.path / MODEL_FILE, found.digest(MODEL_FILE), found, *sources)


def lasting_ref(found: Artifact | Path) -> str:
    """A REF that will mean the same later, whatever becomes of names and `latest`."""
    return str(found) if isinstance(found, Path) else found.label
