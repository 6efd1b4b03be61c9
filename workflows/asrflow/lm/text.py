"""The text that the language models learn from."""

import io
import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.base.settings import Choice
from asrflow.lm.counting import SPECIAL_WORDS

# Bytes that could not be decoded, and what only binary files hold.
_NOT_TEXT = re.compile("[\udc80-\udcff\0]")
# From this many characters, these thresholds.
_PRUNING = ((100_000_000, [0, 1, 2]), (1_000_000, [0, 0, 1]), (0, [0]))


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
            for sentence in map(self.normalise, self._lines(path)):
                if sentence in self.held_out:
                    self.held_out_lines += 1
                elif sentence:
                    yield sentence

    def _lines(self, path: Path) -> Iterable[str]:
        with path.open("rb") as raw:
            encoding = json.detect_encoding(raw.peek(4)[:4])
            done = 0
            for number, line in enumerate(
                io.TextIOWrapper(raw, encoding, "surrogateescape"), start=1
            ):
                if _NOT_TEXT.search(line):
                    raise UserError(
                        f"{path}, line {number}: this is not UTF-8 text. Unpack the file if it "
                        "is compressed; otherwise save it as UTF-8."
                    )
                yield _transcript(line, f"{path}, line {number}") if line[:2] == '{"' else line
                if number % 1000 == 0:
                    self.on_read(raw.tell() - done)
                    done = raw.tell()


def _transcript(line: str, place: str) -> str:
    try:
        text = json.loads(line)["text"]
    except (ValueError, KeyError):
        text = None
    if not isinstance(text, str):
        raise UserError(
            f"{place}: this looks like a row of a manifest, but has no text. "
            "lm.text takes files with one sentence a line, or NeMo manifests."
        )
    return text
