"""The text that the language models learn from."""

from collections.abc import Callable, Iterator
from pathlib import Path

from asrflow.base.settings import Choice
from asrflow.io.records.sentences import sentence_blocks
from asrflow.io.textfile import open_text
from asrflow.lm.counting import SPECIAL_WORDS
from asrflow.lm.held_out import HeldOut

# From this many characters, these thresholds.
_PRUNING = ((100_000_000, [0, 1, 2]), (1_000_000, [0, 0, 1]), (0, [0]))
_GZIP_RATIO = 3


def estimate_characters(path: Path) -> int:
    with path.open("rb") as file:
        return path.stat().st_size * (_GZIP_RATIO if file.read(2) == b"\x1f\x8b" else 1)


def choose_pruning(characters: int) -> Choice:
    """Decoders load the whole model at each start, so it must not grow with the text."""
    thresholds = next(values for least, values in _PRUNING if characters >= least)
    kept = "every n-gram is kept" if thresholds == [0] else "rare long n-grams are dropped"
    return Choice("lm.prune", thresholds, f"about {characters:,} characters of text: {kept}")


def spell_words(sentence: str, by_character: bool) -> str:
    """A sentence as the word model sees it. A script without spaces is modelled by character."""
    words = sentence.split()
    if "<" in sentence:
        words = [word for word in words if word not in SPECIAL_WORDS]
    return " ".join("".join(words) if by_character else words)


def read_sentences(
    path: Path,
    normalise: Callable[[str], str],
    held_out: HeldOut | None = None,
    on_read: Callable[[int], None] = lambda size: None,
) -> Iterator[str]:
    """The normalised lines of a user's file, without the dev and test sentences in them."""

    def blocks() -> Iterator[list[str]]:
        with open_text(path) as file:
            for block in sentence_blocks(file):
                yield block.sentences()
                on_read(file.newly_read())

    return (held_out or HeldOut()).others(blocks(), normalise)
