"""Finding and deleting what no name and no process needs."""

import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asrflow.store.artifact import Artifact, DamagedArtifact, label_of
from asrflow.store.lease import current_holder, lease
from asrflow.store.store import Store
from asrflow.store.uses import forget_dead_readers, used_by_others


@dataclass(frozen=True)
class Garbage:
    stage: str
    key: str
    path: Path
    bytes: int

    @property
    def is_leftover(self) -> bool:
        """Whether it is the scratch folder of a killed process, rather than an artifact."""
        return self.path.name != self.key


def find_garbage(store: Store, wanted: Iterable[str]) -> list[Garbage]:
    """All but the `wanted` artifacts (`stage/key`), those in use, and what they were made from."""
    folders = {label_of(folder): folder for folder in store.folders()}
    kept = {*wanted, *used_by_others(store.uses_folder)}
    for label in kept & folders.keys():
        kept.update(source.label for source in store.ancestors(Artifact.open(folders[label])))
    unwanted = [folder for label, folder in folders.items() if label not in kept]
    for folder in unwanted:
        _refuse_newer_format(folder)
    found = [
        Garbage(path.parent.name, path.name.lstrip(".").partition(".")[0], path, _bytes_in(path))
        for path in (*unwanted, *store.leftovers())
        if path.parent.resolve().parent == store.folder.resolve()
    ]
    return [item for item in found if not current_holder(store.lock_folder(item.stage, item.key))]


def delete_garbage(store: Store, garbage: Iterable[Garbage]) -> list[Garbage]:
    """Delete these, except any that was named or taken into use meanwhile. Returns what went."""
    forget_dead_readers(store.uses_folder)
    return [item for item in garbage if _delete(store, item)]


def _delete(store: Store, item: Garbage) -> bool:
    lock = store.lock_folder(item.stage, item.key)
    if current_holder(lock):
        return False
    with lease(lock, f"deleting {item.stage} {item.key}"):
        if not os.path.lexists(item.path) or _is_needed(store, item):
            return False
        # It vanishes by one rename, so that a killed `gc` leaves no half of an artifact.
        doomed = item.path.with_name(f".{item.key}.{uuid.uuid4().hex[:8]}.partial")
        item.path.rename(doomed)
        # Readers mark first and look second: one that saw the folder has left its mark by now.
        if _is_needed(store, item):
            doomed.rename(item.path)
            return False
        if doomed.is_symlink():
            doomed.unlink()
        else:
            shutil.rmtree(doomed)
        return True


def _is_needed(store: Store, item: Garbage) -> bool:
    needed = used_by_others(store.uses_folder) | store.named().keys()
    return not item.is_leftover and label_of(item.path) in needed


def _refuse_newer_format(folder: Path) -> None:
    """A newer asrflow may keep artifacts for reasons that this one cannot see."""
    with suppress(DamagedArtifact):
        Artifact.open(folder)


def _bytes_in(folder: Path) -> int:
    if folder.is_symlink():
        return 0
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
