"""Working in parallel on the blocks of texts of any size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from asrflow.base.console import progress
from asrflow.base.parallel import parallel_map, usable_cores
from asrflow.base.settings import Auto
from asrflow.io.records.sentences import Block, sentence_blocks
from asrflow.io.textfile import open_text

# One process reads the blocks and adds up the results; it cannot feed more than these.
_MOST_WORKERS = 8

Result = TypeVar("Result")


@dataclass(frozen=True)
class TextInput:
    path: Path
    is_manifest: bool
    normalise: Callable[[str], str] | None = None


def map_blocks(
    work: Callable[[TextInput, Block], Result],
    inputs: Sequence[TextInput],
    workers: int | Auto,
    doing: str,
) -> Iterator[Result]:
    """`work` of each block, in order. Only a few blocks are in memory at any time."""
    if workers == "auto":
        workers = min(usable_cores(), _MOST_WORKERS)
    with progress(doing, sum(text.path.stat().st_size for text in inputs), "bytes") as bar:

        def blocks() -> Iterator[tuple[int, Block]]:
            for index, text in enumerate(inputs):
                with open_text(text.path) as file:
                    for block in sentence_blocks(file, text.is_manifest):
                        bar.advance(file.newly_read())
                        yield index, block

        yield from parallel_map(lambda task: work(inputs[task[0]], task[1]), blocks(), workers)
