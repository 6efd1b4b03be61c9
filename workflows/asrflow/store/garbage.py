"""Finding and deleting what the store made, and no name and no process needs."""

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asrflow.store import private
from asrflow.store.artifact import Artifact, DamagedArtifact, label_of
from asrflow.store.lease import current_holder, lease
from asrflow.store.ownership import Foreign, foreign_in_artifact
from asrflow.store.store import Store, key_of_scratch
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


class Collector:
    """One collection. Artifacts go by their labels, `stage/key`.

    `also_needs` gives what an artifact's folder relies on besides its recorded inputs. It is
    called once for each that is kept.
    """

    def __init__(
        self, store: Store, also_needs: Callable[[Path], Iterable[str]] = lambda folder: ()
    ) -> None:
        self._store, self._also_needs = store, also_needs
        self.kept: set[str] = set()
        self._traced: set[str] = set()
        self.foreign: list[Foreign] = []
        """What may be a user's, inside artifacts that are therefore kept."""

    def keep(self, labels: Iterable[str], may_be_damaged: bool = False) -> None:
        """Keep these, those in use, and all that they rely on."""
        pending = [*labels, *used_by_others(self._store.uses_folder)]
        for label in pending:
            self.kept.add(label)
            folder = self._store.folder / label
            # One that is still being built is traced once it is there.
            if label in self._traced or not folder.is_dir():
                continue
            self._traced.add(label)
            try:
                pending += (source.label for source in Artifact.open(folder).inputs.values())
            except DamagedArtifact:
                # Without its record, nobody can tell what a wanted artifact needs.
                if not may_be_damaged:
                    raise
            pending += self._also_needs(folder)

    def keep_what_users_changed(self) -> None:
        for folder in self._store.folders():
            if foreign := foreign_in_artifact(folder, rehash=label_of(folder) not in self.kept):
                self.foreign += foreign
                self.keep([label_of(folder)], may_be_damaged=True)

    def find(self, wanted: Iterable[str]) -> list[Garbage]:
        """All that is neither `wanted` nor kept so far."""
        store = self._store
        folders = store.folders()
        self.keep(wanted)
        unwanted = [folder for folder in folders if label_of(folder) not in self.kept]
        found = [
            Garbage(path.parent.name, key_of_scratch(path) or path.name, path, _bytes_in(path))
            for path in (*unwanted, *store.leftovers())
            if not path.parent.is_symlink()
        ]
        return [each for each in found if not current_holder(self._lock(each))]

    def delete(self, garbage: Iterable[Garbage]) -> list[Garbage]:
        """Delete these, but for any named, used or written to meanwhile. Returns what went."""
        forget_dead_readers(self._store.uses_folder)
        return [item for item in garbage if self._delete(item)]

    def _lock(self, item: Garbage) -> Path:
        return self._store.lock_folder(item.stage, item.key)

    def _delete(self, item: Garbage) -> bool:
        def is_needed() -> bool:
            if item.is_leftover:
                return False
            self.keep(self._store.named())
            return label_of(item.path) in self.kept

        if current_holder(self._lock(item)):
            return False
        with lease(self._lock(item), f"deleting {item.stage} {item.key}"):
            if not os.path.lexists(item.path) or is_needed():
                return False
            if not item.is_leftover and (foreign := foreign_in_artifact(item.path, rehash=False)):
                self.foreign += foreign
                return False
            # It vanishes by one rename, so that a killed `gc` leaves no half of an artifact.
            doomed = self._store.new_scratch(item.stage, item.key)
            item.path.rename(doomed)
            # Readers mark first and look second: one that saw the folder has left its mark by now.
            if is_needed():
                doomed.rename(item.path)
                return False
            shutil.rmtree(doomed)
            private.place_of(item.path).unlink(missing_ok=True)
            return True


def _bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
