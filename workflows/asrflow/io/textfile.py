"""Opening the text files that users give: plain or gzipped, and never a whole one in memory."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TextIO

from asrflow.base.errors import UserError

LONGEST_LINE = 1_000_000
# Too few to hold a line that is over the limit, so only lines that span chunks need measuring.
CHUNK_CHARACTERS = 1 << 16
_UNDECODED = re.compile("[\ud800-\udfff]")


class TextFile:
    """An open file, to be read once, so that a pipe serves too. Every line end reads as `\\n`."""

    def __init__(self, path: Path, stream: TextIO, stored: BinaryIO) -> None:
        self.path, self._stream, self._stored, self._reported = path, stream, stored, 0
        self.head = stream.read(CHUNK_CHARACTERS)
        """The start of the text, by which to tell its format. It is read again with the rest."""

    def newly_read(self) -> int:
        """Bytes on disk since the last call, for a progress bar."""
        before, self._reported = self._reported, self._stored.seekable() and self._stored.tell()
        return self._reported - before

    def chunks(self) -> Iterator[str]:
        return chain([self.head], iter(lambda: self._stream.read(CHUNK_CHARACTERS), ""))

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Runs of whole lines, each with the number of its first line and no last line end."""
        number, begun = 1, ""
        for chunk in self.chunks():
            first_line = begun + chunk.partition("\n")[0]
            if len(first_line.encode(errors="replace")) > LONGEST_LINE:
                raise line_too_long(self.path, number, first_line)
            block, line_end, begun = (begun + chunk).rpartition("\n")
            if line_end:
                yield number, _without_boms(block)
                number += block.count("\n") + 1
        if begun:
            yield number, _without_boms(begun)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Every line with its number, and without its line end."""
        for number, block in self.blocks():
            yield from enumerate(block.split("\n"), number)


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextFile]:
    """Without `encoding`, the text is UTF-8, UTF-16 or UTF-32.

    Bytes that do not decode become lone surrogates, so that they spoil only their own line.
    """
    try:
        with path.open("rb") as stored:
            plain = gzip.GzipFile(fileobj=stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored
            encoding = encoding or json.detect_encoding(plain.peek(4)[:4])
            yield TextFile(path, io.TextIOWrapper(plain, encoding, "surrogateescape"), stored)
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"{path} cannot be read ({cause}). Restore or replace it.") from error


def _without_boms(lines: str) -> str:
    """Files that were joined have a BOM in the middle."""
    return re.sub("(?m)^\ufeff+", "", lines) if "\ufeff" in lines else lines


def is_undecoded(text: str) -> bool:
    return not text.isascii() and _UNDECODED.search(text) is not None


def require_text(path: Path, first_line: int, lines: str) -> None:
    """Refuse bytes that did not decode, and NUL, which only binary files hold."""
    try:
        lines.encode()
        place = lines.find("\0")
    except UnicodeEncodeError as error:
        place = error.start
    if place >= 0:
        line = first_line + lines.count("\n", 0, place)
        raise UserError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.")


def excerpt(text: str) -> str:
    """The start of a line, fit to be stored and shown."""
    return _UNDECODED.sub("\ufffd", text.strip()[:80])


def line_too_long(path: Path, line: int, start: str) -> UserError:
    return UserError(
        f"{path}, line {line} is longer than 1 MB; it begins {start[:40]!r}. "
        "Put each row on a line of its own, and check that this is the right file."
    )
