"""Reading text of any size in blocks of whole lines, and working on the blocks in parallel."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from asrflow.base.console import progress
from asrflow.base.errors import UserError
from asrflow.base.parallel import parallel_map, usable_cores
from asrflow.base.settings import Auto

BLOCK_CHARACTERS = 1_000_000
# One process reads the blocks and adds up the results; it cannot feed more than these.
_MOST_WORKERS = 8

Result = TypeVar("Result")


@dataclass(frozen=True)
class Source:
    path: Path
    is_manifest: bool
    normalise: Callable[[str], str] | None = None


@dataclass(frozen=True)
class Block:
    source: Source
    first_line: int
    text: str
    stored_bytes: int

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        lines = enumerate(self.text.split("\n"), self.first_line)
        return ((number, line) for number, line in lines if line)


def read_blocks(source: Source) -> Iterator[Block]:
    with source.path.open("rb") as raw:
        file = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), "surrogateescape")
        line = 1
        try:
            while text := file.read(BLOCK_CHARACTERS):
                # A manifest that is one JSON array can only be parsed whole.
                is_array = source.is_manifest and line == 1 and text.lstrip().startswith("[")
                text += file.read() if is_array else file.readline()
                yield Block(source, line, text, len(text.encode()))
                line += text.count("\n")
        except UnicodeError as error:
            if isinstance(error, UnicodeEncodeError):
                line += error.object.count("\n", 0, error.start)
            raise UserError(
                f"{source.path}, line {line}: this is not UTF-8 text. Save the file as UTF-8, "
                "and unpack it if it is compressed."
            ) from error


def map_blocks(
    work: Callable[[Block], Result], sources: Sequence[Source], workers: int | Auto, doing: str
) -> Iterator[Result]:
    """`work` of each block, in order. Only a few blocks are in memory at any time."""
    total = sum(source.path.stat().st_size for source in sources)
    blocks = (block for source in sources for block in read_blocks(source))
    if workers == "auto":
        workers = min(usable_cores(), _MOST_WORKERS)
    results = parallel_map(lambda block: (block.stored_bytes, work(block)), blocks, workers)
    with progress(doing, total, "bytes") as bar:
        for stored_bytes, result in results:
            bar.advance(stored_bytes)
            yield result
