"""What a model found, kept on disk as soon as it is known, and a process's share of finding it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from xxhash import xxh3_128_hexdigest

from asrflow.base.files import is_writable, replacing

Found = TypeVar("Found")
Task = TypeVar("Task")


class KeptResults(Generic[Found]):
    """Any number of processes may add to one folder. With none, they are kept in memory."""

    def __init__(self, folder: Path | None, kind: Any) -> None:
        self._folder = folder if folder and is_writable(folder) else None
        self._decode = msgspec.json.Decoder(dict[str, kind]).decode
        self.known: dict[str, Found] = {}
        for file in sorted(folder.glob("*.json")) if folder else ():
            with suppress(OSError):
                # A file is named by its checksum. One that is damaged is made again.
                if xxh3_128_hexdigest(content := file.read_bytes()) == file.stem:
                    self.known |= self._decode(content)

    def add(self, found: dict[str, Found]) -> None:
        content = msgspec.json.encode(found)
        if self._folder:
            with replacing(self._folder / f"{xxh3_128_hexdigest(content)}.json") as scratch:
                scratch.write_bytes(content)
        # As a later command will read them, so that it writes the same rows.
        self.known.update(self._decode(content))


class ShareDone(Exception):
    """The process has kept its share of the results. Another makes the artifact of them all."""


@dataclass(frozen=True)
class Share:
    """One of `count` parts of a stage's inference."""

    index: int
    count: int
    report: Callable[[float, float], None]
    """Is given the share's seconds of audio: those that are done, and all."""

    def of(self, tasks: Sequence[Task], seconds: Callable[[Task], float]) -> list[Task]:
        """The longest first, each to the share that has least."""
        loads, own = [0.0] * self.count, []
        for task in sorted(tasks, key=seconds, reverse=True):
            loads[index := loads.index(min(loads))] += seconds(task)
            own += [task] * (index == self.index)
        return own
