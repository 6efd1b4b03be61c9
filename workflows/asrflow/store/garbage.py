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


class _Needs:
    """Which artifacts, as `stage/key`, the given ones and the running processes need."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._traced: set[str] = set()
        self._needed: set[str] = set()

    def now(self, wanted: Iterable[str]) -> set[str]:
        for label in {*wanted, *used_by_others(self._store.uses_folder)} - self._traced:
            self._needed.add(label)
            if artifact := self._store.peek(*label.split("/")):
                self._needed.update(source.label for source in self._store.ancestors(artifact))
                self._traced.add(label)
        return self._needed


def find_garbage(store: Store, wanted: Iterable[str]) -> list[Garbage]:
    """All but the `wanted` artifacts (`stage/key`), those in use, and what they were made from."""
    folders = {label_of(folder): folder for folder in store.folders()}
    kept = _Needs(store).now(wanted)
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
    needs = _Needs(store)
    return [item for item in garbage if _delete(store, item, needs)]


def _delete(store: Store, item: Garbage, needs: _Needs) -> bool:
    def is_needed() -> bool:
        return not item.is_leftover and label_of(item.path) in needs.now(store.named())

    lock = store.lock_folder(item.stage, item.key)
    if current_holder(lock):
        return False
    with lease(lock, f"deleting {item.stage} {item.key}"):
        if not os.path.lexists(item.path) or is_needed():
            return False
        # It vanishes by one rename, so that a killed `gc` leaves no half of an artifact.
        doomed = item.path.with_name(f".{item.key}.{uuid.uuid4().hex[:8]}.partial")
        item.path.rename(doomed)
        # Readers mark first and look second: one that saw the folder has left its mark by now.
        if is_needed():
            doomed.rename(item.path)
            return False
        if doomed.is_symlink():
            doomed.unlink()
        else:
            shutil.rmtree(doomed)
        return True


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
