"""What every reader needs: text from files, paths to audio, and a note of what was read."""

import gzip
import io
import json
import os
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NoReturn, TextIO

from asrflow.base.errors import UserError
from asrflow.corpus.audio.facts import ABSENT, stamp
from asrflow.corpus.settings import Source

LONGEST_LINE = 1_000_000
AUDIO_SUFFIXES = (".flac", ".wav", ".mp3", ".ogg", ".opus", ".m4a", ".sph", ".WAV")
_WINDOWS_DRIVE = re.compile(r"[A-Za-z]:/")
_UNDECODED = re.compile("[\ud800-\udfff]")
_real_folder = lru_cache(maxsize=1024)(os.path.realpath)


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

    @contextmanager
    def open(self, path: Path) -> Iterator[TextIO]:
        """Bytes that do not decode become lone surrogates, so that they spoil only their row."""
        self.watch(path)
        try:
            with path.open("rb") as raw:
                stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
                encoding = self.source.encoding or json.detect_encoding(stream.peek(4)[:4])
                yield io.TextIOWrapper(stream, encoding, "surrogateescape")
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise UserError(f"{path} cannot be read ({cause}). Restore or replace it.") from error

    def lines(self, path: Path) -> Iterator[tuple[int, str]]:
        """Every line with its number and its line end."""
        with self.open(path) as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
                if len(line) > LONGEST_LINE // 4 and _size(line) > LONGEST_LINE:
                    raise line_too_long(path, number, line)
                yield number, line.lstrip("\ufeff")  # Joined files have a BOM in the middle.

    def content_lines(self, path: Path) -> Iterator[tuple[int, str]]:
        """The lines that are neither blank nor comments, stripped."""
        for number, line in self.lines(path):
            if (line := line.strip().strip("\x1a")) and not line.startswith(("//", "# ")):
                yield number, line

    def locator(self, *folders: Path) -> Callable[[str], str]:
        """Turns a stated audio path into an absolute one. The first folder that has it wins."""
        root = self.source.audio_root
        prefixes = [os.path.join(folder, "") for folder in ([root] if root else folders)]
        is_simple, suffixes = root is None and len(prefixes) == 1, list(AUDIO_SUFFIXES)

        def locate(stated: str) -> str:
            is_plain = stated.isascii() and "\\" not in stated and "./" not in stated
            if is_simple and is_plain and stated[0] != "~" and "." in stated[-5:]:
                return stated if stated[0] == "/" else prefixes[0] + stated
            tried = []
            for path in _candidates(stated, prefixes, suffixes, root is not None):
                # Which candidate exists can change only with its folder.
                self.watch(os.path.dirname(path))
                if os.path.isfile(path):
                    suffixes.sort(key=lambda suffix: not path.endswith(suffix))
                    return path
                tried.append(path)
            return tried[0]

        return locate


def line_too_long(path: Path, number: int, start: str) -> UserError:
    return UserError(
        f"{path}, line {number} is longer than 1 MB; it begins {start[:40]!r}. "
        "Put each row on a line of its own, and check that this is the right file."
    )


def is_undecoded(text: str) -> bool:
    return not text.isascii() and _UNDECODED.search(text) is not None


def excerpt(text: str) -> str:
    """The start of a line, fit to be stored and shown."""
    return _UNDECODED.sub("\ufffd", text.strip()[:80])


def _size(line: str) -> int:
    return len(line.encode(errors="replace"))


def _candidates(
    stated: str, prefixes: list[str], suffixes: list[str], is_rooted: bool
) -> Iterator[str]:
    slashed = os.path.expanduser(stated.replace("\\", "/"))
    forms = (unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed))
    names = list(dict.fromkeys((slashed, *forms, stated)))
    if "." not in slashed[-5:]:
        names = [slashed + suffix for suffix in suffixes] + names
    for name in names:
        for prefix in prefixes:
            yield _without_dots(os.path.join(prefix, name))
    if is_rooted and (slashed[0] == "/" or _WINDOWS_DRIVE.match(slashed)):
        # The clips have moved: look for ever shorter ends of the old path under audio_root.
        parts = slashed.split("/")
        yield from (prefixes[0] + "/".join(parts[start:]) for start in range(1, len(parts)))


def _without_dots(path: str) -> str:
    """NeMo would cancel `..` against a link's name, so the file system resolves it here."""
    if "/../" not in path or "\0" in path:
        return os.path.normpath(path)
    folder, name = os.path.split(path)
    return os.path.join(_real_folder(folder), name)
