"""One pass over a source: its files, opened as it says, and a note of what was read."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from asrflow.base.errors import UserError
from asrflow.base.files import digest_file, digest_json, is_writable, replacing, writable
from asrflow.corpus.audio.check import check_file
from asrflow.corpus.audio.facts import ABSENT, stamp
from asrflow.corpus.audio.mirror import Mirror
from asrflow.corpus.settings import Source
from asrflow.io.records import Record
from asrflow.io.records.json_values import json_records
from asrflow.io.textfile import TextFile, is_undecoded, open_text

_WORKSPACE_FOLDERS = {"artifacts", "cache", "runs"}
_RECORDS_TRIED = 1000
_COMMENT = re.compile(r"//|```|#(?:\s|$)")


@dataclass
class Reading:
    """One pass over one source. Its rows are reused until a watched path changes."""

    source: Source
    split: str
    made_audio: Path
    """Where audio is kept that had to be made: by a command, by mixing cuts or by unpacking."""
    runs_commands: bool = False
    workers: int = 1
    needs_text: bool = True
    needs_audio: bool = True
    other_splits: tuple[str, ...] = ()
    """Those for which the same path is given, so that their own readings account for them."""
    watched: dict[str, int] = field(default_factory=dict)
    unpacked: dict[Path, Path] = field(default_factory=dict)
    """A file may be read twice in a pass, and what was made of it need not be checked again."""

    @cached_property
    def mirror(self) -> Mirror:
        return Mirror(self.made_audio)

    def copy_of(self, url: str) -> str:
        """Where a row's audio will be, once the scan has downloaded it."""
        if self.mirror.is_signed(path := self.mirror.path_of(url)):
            self.expire()  # the cache of rows must not hold the signature
        return path

    def watch(self, path: str | Path) -> int:
        if (name := str(path)) not in self.watched:
            self.watched[name] = stamp(name)
        return self.watched[name]

    def finds(self, path: str | Path) -> bool:
        self.watch(path)
        return os.path.isfile(path)

    def header_of(self, audio: str) -> tuple[float, int]:
        """A file's seconds and channels, which are 0 where it cannot be read."""
        self.watch(audio)
        facts = check_file(audio, decode=False)
        return facts.frames / (facts.rate or 1), facts.channels

    def make(self, recipe: Any, write: Callable[[Path], object], suffix: str = ".wav") -> Path:
        """The file that `write` makes of `recipe`. It is made again only if it has changed."""
        path = _made_once(self.made_audio / f"{digest_json(recipe)[:32]}{suffix}", write)
        self.watch(path)
        return path

    def expire(self) -> None:
        """Have the source read again next time, after a failure that may pass."""
        self.watched[""] = ABSENT + 1

    def refuse(self, error: OSError) -> NoReturn:
        raise UserError(f"{error.filename} cannot be listed ({error.strerror}). Check its rights.")

    def is_of_workspace(self, folder: Path) -> bool:
        """Anywhere but in a workspace, `runs` and `cache` are names like any other."""
        if folder.name not in _WORKSPACE_FOLDERS:
            return False
        is_ours = folder.parent.resolve() == self.made_audio.parent.parent.resolve()
        return is_ours or any(folder.parent.glob("artifacts/*/*/artifact.json"))

    def walk(
        self, top: Path, enters: Callable[[str], object] = bool
    ) -> Iterator[tuple[str, list[str]]]:
        """Each folder once, with the names of the files in it that are not hidden, in order."""
        visited = set()
        for folder, subfolders, names in os.walk(top, followlinks=True, onerror=self.refuse):
            if (real := os.path.realpath(folder)) in visited:
                subfolders.clear()
                continue
            visited.add(real)
            if not is_undecoded(folder):
                self.watch(folder)
            # A workspace keeps all its audio in further folders.
            is_last = self.is_of_workspace(Path(folder))
            subfolders[:] = [] if is_last else sorted(filter(enters, subfolders))
            yield folder, sorted(name for name in names if name[0] != ".")

    def open(self, path: Path) -> AbstractContextManager[TextFile]:
        self.watch(path)
        return open_text(path, self.source.encoding)

    def json_records(self, path: Path) -> Iterator[tuple[int, Record]]:
        with self.open(path) as file:
            yield from json_records(file)

    def first_record(self, path: Path) -> dict[str, Any]:
        records = (record for _, record in islice(self.json_records(path), _RECORDS_TRIED))
        return next((record for record in records if isinstance(record, dict)), {})

    def content_lines(self, path: Path, separator: str | None = None) -> Iterator[tuple[int, str]]:
        """The lines that are neither blank nor comments, stripped. A comment has no `separator`."""
        with self.open(path) as file:
            for number, line in file.lines():
                line = line.strip().strip("\x1a")
                if line and not (_COMMENT.match(line) and not (separator and separator in line)):
                    yield number, line


def _made_once(path: Path, write: Callable[[Path], object]) -> Path:
    checksum = path.with_suffix(".sha256")
    if path.exists() and checksum.exists() and checksum.read_bytes() == digest_file(path).encode():
        return path
    if not is_writable(path.parent):
        return _made_once(writable(path.parent) / path.name, write)
    # A file with no checksum is kept: a command that dithers would give other samples.
    if checksum.exists() or not path.exists():
        with replacing(path) as scratch:
            write(scratch)
    with replacing(checksum) as scratch:
        scratch.write_text(digest_file(path))
    return path
