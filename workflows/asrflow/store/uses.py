"""Which artifacts live processes are reading, so that `gc` leaves them alone.

Each process lists its artifacts in a folder of its own, and holds a lease on that folder until it
ends. Readers never wait for one another.
"""

import atexit
import os
import shutil
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

from asrflow.store.lease import current_holder, lease

_LIST = "artifacts.txt"
_folders: dict[tuple[int, Path], Path] = {}


def mark_in_use(uses: Path, label: str) -> None:
    # Nobody can collect garbage in a workspace that cannot be written to.
    with suppress(OSError), (_own_folder(uses) / _LIST).open("a") as file:
        file.write(f"{label}\n")


def used_by_others(uses: Path) -> set[str]:
    labels = set()
    for folder in uses.glob("*"):
        if folder not in _folders.values() and current_holder(folder):
            with suppress(FileNotFoundError):
                labels.update((folder / _LIST).read_text().split())
    return labels


def forget_dead_readers(uses: Path) -> None:
    # The list is written after the lease is taken, so a folder without one is still being set up.
    for listing in uses.glob(f"{'[0-9a-f]' * 32}/{_LIST}"):
        if not current_holder(listing.parent):
            shutil.rmtree(listing.parent, ignore_errors=True)


def _own_folder(uses: Path) -> Path:
    owner = (os.getpid(), uses)
    if owner not in _folders or not _folders[owner].is_dir():
        folder = uses / uuid.uuid4().hex
        held = ExitStack()
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        held.enter_context(lease(folder, "reading"))
        atexit.register(lambda: held.close() if os.getpid() == owner[0] else None)
        _folders[owner] = folder
    return _folders[owner]
