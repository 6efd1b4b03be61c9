"""From what a user types (a key, its prefix, a name, `latest`, a file) to an artifact."""

import difflib
import os
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.base.files import digest_file
from asrflow.store.artifact import RECORD_NAME, Artifact
from asrflow.store.store import Store

LATEST = "latest"
_PREFERRED_STAGE = "train"


def resolve(store: Store, ref: str, stage: str | None = None) -> Artifact:
    """The undamaged artifact that `ref` stands for.

    `STAGE/REF` picks one stage of a name or of `latest`. Given a `stage`, a later artifact
    stands for its ancestor in that stage, so an evaluation's key finds its model.
    """
    return store.checked(locate(store, ref, stage))


def locate(store: Store, ref: str, stage: str | None = None) -> Artifact:
    """As `resolve`, for readers of the record alone: the files are not looked at."""
    artifact = Artifact.open(_folder_of(store, ref, stage))
    if stage is None or artifact.stage == stage:
        return artifact
    for ancestor in store.ancestors(artifact):
        if ancestor.stage == stage:
            return ancestor
    raise UserError(f"{ref} is a {artifact.stage} artifact, and a {stage} artifact is needed.")


def _folder_of(store: Store, ref: str, stage: str | None) -> Path:
    if "/" in ref and os.path.isfile(Path(ref) / RECORD_NAME):
        return Path(ref).resolve()
    if Path(ref).suffix and os.path.isfile(ref):
        return _holder_of(store, Path(ref), stage)
    folders = store.folders()
    prefix, slash, word = ref.rstrip("/").rpartition("/")
    if slash:
        stage = prefix
        folders = [folder for folder in folders if folder.parent.name == stage]
    if word == LATEST:
        return _newest(store, folders, stage)
    names = store.names()
    if word in names:
        named = [folder for folder in folders if names[word].get(folder.parent.name) == folder.name]
        return _newest(store, named, stage, f" named {word}")
    matches = [folder for folder in folders if word and folder.name.startswith(word)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        listed = ", ".join(f"{folder.parent.name}/{folder.name}" for folder in matches[:5])
        raise UserError(f"{ref} matches {len(matches)} artifacts: {listed}. Give more of the key.")
    nearest = difflib.get_close_matches(word, [*names, LATEST], n=1)
    advice = f"Did you mean {nearest[0]}?" if nearest else "`asrflow list` shows what is there."
    raise UserError(f"no artifact in {store.folder} has the key or name {ref!r}. {advice}")


def _holder_of(store: Store, file: Path, stage: str | None) -> Path:
    """A file that was copied out of the store is still known by its content."""
    digest = digest_file(file)
    holders = [
        artifact.path
        for artifact in store.artifacts()
        if any(file.sha256 == digest for file in artifact.files.values())
    ]
    if not holders:
        raise UserError(
            f"no artifact in {store.folder} holds a file like {file}, so there is no record of it. "
            "Name the workspace that made it with root=DIR."
        )
    return _newest(store, holders, stage)


def _newest(store: Store, folders: list[Path], stage: str | None, named: str = "") -> Path:
    wanted = [folder for folder in folders if folder.parent.name == (stage or _PREFERRED_STAGE)]
    if not wanted and (stage or not folders):
        kind = f"{stage} artifact" if stage else "artifact"
        raise UserError(
            f"{store.folder} holds no {kind}{named}. "
            "Run `asrflow train` first, or name another workspace with root=DIR."
        )
    return max(map(Artifact.open, wanted or folders), key=lambda found: found.created).path
