"""What is known of one audio file, and a table of that which outlives a run."""

import os
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from asrflow.base.files import replacing, writable
from asrflow.io.audio.formats import archive_entry

ABSENT = 0
MIX = -1
_MOST_PARTS = 16


class State(IntEnum):
    """Stored in the table and hashed into keys, so the numbers are fixed."""

    MISSING = 0
    READY = 1
    NEEDS_CONVERSION = 2
    UNREADABLE = 3
    EMPTY = 4
    NOT_AUDIO = 5
    CUT_SHORT = 6
    NOT_FINITE = 7
    STALE_HEADER = 8


class Facts(NamedTuple):
    state: int
    frames: int = 0
    rate: int = 0
    channels: int = 0
    digest: bytes = bytes(16)
    is_silent: bool = False
    lone_channel: int = MIX
    """The channel that stands in for a mix that cancels."""
    can_seek: bool = True


# The other facts follow from the file's content, so they stay out of keys.
KEYED_FACTS = np.dtype(
    [("state", "u1"), ("frames", "<i8"), ("rate", "<i4"), ("channels", "<u2"), ("digest", "V16")]
)
FACTS = np.dtype(
    [*KEYED_FACTS.descr, ("is_silent", "?"), ("lone_channel", "<i2"), ("can_seek", "?")]
)
FactsArray = NDArray[Any]
Stamps = NDArray[np.uint64]


def stamp(path: str) -> int:
    """A number that changes whenever the file may have. The ctime gives `cp -p` away."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        entry = archive_entry(path)
        archive = stamp(entry[0]) if entry else ABSENT
        return archive and xxh3_64_intdigest(os.fsencode(path), archive)
    except OSError:
        return xxh3_64_intdigest(os.fsencode(path))
    times = b"%d %d %d " % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return xxh3_64_intdigest(times + path.encode(errors="surrogateescape"))


def stamps_of(paths: Sequence[str]) -> Stamps:
    return np.fromiter(map(stamp, paths), np.uint64, len(paths))


class FactsTable:
    """Facts by stamp, for the whole workspace.

    It is a folder of sorted parts that are never changed, so writers need no lock. Each is
    named by its checksum. One that is lost or damaged costs only the time to check its files again.
    """

    def __init__(self, folder: Path) -> None:
        self._kept, self._folder = folder, writable(folder)

    def look_up(self, stamps: Stamps) -> tuple[FactsArray, NDArray[np.bool_]]:
        """The facts for each stamp, and which of them are known."""
        facts, known = np.zeros(len(stamps), FACTS), stamps == ABSENT
        order = np.argsort(stamps)  # Searching in order is several times faster.
        for path in {*self._kept.glob("*.facts"), *self._folder.glob("*.facts")}:
            keys, values = _load(path)
            if len(keys):
                places = np.searchsorted(keys, stamps[order]).clip(max=len(keys) - 1)
                found = keys[places] == stamps[order]
                facts[order[found]], known[order[found]] = values[places[found]], True
        return facts, known

    def add(self, stamps: Stamps, facts: FactsArray) -> None:
        # A read error may pass, so it is not remembered.
        lasting = ~np.isin(facts["state"], (State.UNREADABLE, State.MISSING))
        if not lasting.any():
            return
        parts, joined = [(stamps[lasting], facts[lasting])], []
        if len(paths := list(self._folder.glob("*.facts"))) >= _MOST_PARTS:
            with suppress(FileNotFoundError):
                joined = sorted(paths, key=os.path.getsize)[: _MOST_PARTS // 2]
            parts += map(_load, joined)
        keys, places = np.unique(np.concatenate([part[0] for part in parts]), return_index=True)
        values = np.concatenate([part[1] for part in parts])[places]
        content = keys.tobytes() + values.tobytes()
        with replacing(part := self._folder / f"{xxh3_128_hexdigest(content)}.facts") as scratch:
            scratch.write_bytes(content)
        for path in set(joined) - {part}:
            path.unlink(missing_ok=True)


def _load(path: Path) -> tuple[Stamps, FactsArray]:
    with suppress(OSError):
        if xxh3_128_hexdigest(content := path.read_bytes()) == path.stem:
            count = len(content) // (8 + FACTS.itemsize)
            keys = np.frombuffer(content, np.uint64, count)
            return keys, np.frombuffer(content, FACTS, count, keys.nbytes)
    return np.zeros(0, np.uint64), np.zeros(0, FACTS)
