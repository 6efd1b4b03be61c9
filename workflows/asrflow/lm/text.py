"""The text that the language models learn from."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from asrflow.base.settings import Choice
from asrflow.io.records.sentences import sentence_blocks
from asrflow.io.textfile import open_text
from asrflow.lm.counting import SPECIAL_WORDS

# From this many characters, these thresholds.
_PRUNING = ((100_000_000, [0, 1, 2]), (1_000_000, [0, 0, 1]), (0, [0]))
_GZIP_RATIO = 3


def estimate_characters(path: Path) -> int:
    with path.open("rb") as file:
        return path.stat().st_size * (_GZIP_RATIO if file.read(2) == b"\x1f\x8b" else 1)


def choose_pruning(characters: int) -> Choice:
    """NeMo reads an ARPA file line by line in Python, so the model must not grow with the text."""
    thresholds = next(values for least, values in _PRUNING if characters >= least)
    kept = "every n-gram is kept" if thresholds == [0] else "rare long n-grams are dropped"
    return Choice("lm.prune", thresholds, f"about {characters:,} characters of text: {kept}")


def spell_words(sentence: str, by_character: bool) -> str:
    """A sentence as the word model sees it. A script without spaces is modelled by character."""
    words = sentence.split()
    if "<" in sentence:
        words = [word for word in words if word not in SPECIAL_WORDS]
    return " ".join("".join(words) if by_character else words)


@dataclass
class FurtherText:
    """The normalised lines of the user's files, without those that are dev or test transcripts."""

    files: Sequence[Path]
    normalise: Callable[[str], str]
    held_out: Container[str]
    on_read: Callable[[int], None]
    held_out_lines: int = field(default=0, init=False)

    def __iter__(self) -> Iterator[str]:
        for path in self.files:
            for sentence in map(self.normalise, self._sentences(path)):
                if sentence in self.held_out:
                    self.held_out_lines += 1
                elif sentence:
                    yield sentence

    def _sentences(self, path: Path) -> Iterator[str]:
        with open_text(path) as file:
            for block in sentence_blocks(file):
                yield from block.sentences()
                self.on_read(file.newly_read())
