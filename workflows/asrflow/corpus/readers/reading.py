"""One pass over a source: its files, opened as it says, and a note of what was read."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from asrflow.base.errors import UserError
from asrflow.base.records import Record
from asrflow.base.records.json_values import json_records
from asrflow.base.textfile import TextFile, open_text
from asrflow.corpus.audio.facts import ABSENT, stamp
from asrflow.corpus.settings import Source


@dataclass
class Reading:
    """One pass over one source. Its rows are reused until a watched path changes."""

    source: Source
    split: str
    made_audio: Path
    """Where audio is kept that had to be made: by a command, or by mixing cuts."""
    runs_commands: bool
    workers: int
    watched: dict[str, int] = field(default_factory=dict)

    def watch(self, path: str | Path) -> int:
        if (name := str(path)) not in self.watched:
            self.watched[name] = stamp(name)
        return self.watched[name]

    def expire(self) -> None:
        """Have the source read again next time, after a failure that may pass."""
        self.watched[""] = ABSENT + 1

    def refuse(self, error: OSError) -> NoReturn:
        raise UserError(f"{error.filename} cannot be listed ({error.strerror}). Check its rights.")

    def open(self, path: Path) -> AbstractContextManager[TextFile]:
        self.watch(path)
        return open_text(path, self.source.encoding)

    def json_records(self, path: Path) -> Iterator[tuple[int, Record]]:
        with self.open(path) as file:
            yield from json_records(file)

    def content_lines(self, path: Path) -> Iterator[tuple[int, str]]:
        """The lines that are neither blank nor comments, stripped."""
        with self.open(path) as file:
            for number, line in file.lines():
                if (line := line.strip().strip("\x1a")) and not line.startswith(("//", "# ")):
                    yield number, line
