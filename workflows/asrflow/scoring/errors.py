"""The one scorer: training's validation, `evaluate` and `score` all count errors here."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import zip_longest
from typing import Any

import kaldialign
import regex
from rapidfuzz.distance import Levenshtein

GAP = ""
"""In an alignment, the side of an insertion or a deletion that has no word."""

# Kaldi's choice among equally short edits is the one in published counts, but it fills a table
# with a cell for each pair of words. Longer rows go to RapidFuzz, whose totals are the same.
_MOST_CELLS_COUNTED = 10**8
_MOST_CELLS_ALIGNED = 10**7
# With a hint, RapidFuzz searches near the diagonal first.
_FEW_EDITS = 64
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"、。「」『』ー・！，：；？]"
)
_SPACE_BESIDE_UNSPACED = regex.compile(f" (?:(?<={_UNSPACED} )|(?={_UNSPACED}))")


@dataclass(frozen=True, slots=True)
class ErrorCounts:
    """Totals over some rows. `words` and `characters` are the references'."""

    errors: int = 0
    words: int = 0
    substitutions: int = 0
    insertions: int = 0
    deletions: int = 0
    character_errors: int = 0
    characters: int = 0

    def __add__(self, other: "ErrorCounts") -> "ErrorCounts":
        return ErrorCounts(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))

    # With nothing to recognise, each inserted word counts in full and the rate stays finite.
    @property
    def wer(self) -> float:
        return self.errors / max(self.words, 1)

    @property
    def cer(self) -> float:
        return self.character_errors / max(self.characters, 1)

    def as_json(self) -> dict[str, Any]:
        return {"wer": self.wer, "cer": self.cer, **asdict(self)}


def _characters(words: Sequence[str]) -> str:
    """What CER compares. A space counts, except beside a script that is written without any."""
    text = " ".join(words)
    return text if text.isascii() else _SPACE_BESIDE_UNSPACED.sub("", text)


def _word_edits(expected: list[str], found: list[str]) -> tuple[int, int, int]:
    """Substitutions, insertions and deletions."""
    if len(expected) * len(found) <= _MOST_CELLS_COUNTED:
        edits = kaldialign.edit_distance(expected, found)
        return edits["sub"], edits["ins"], edits["del"]
    kinds = Counter(
        edit.tag for edit in Levenshtein.editops(expected, found, score_hint=_FEW_EDITS)
    )
    return kinds["replace"], kinds["insert"], kinds["delete"]


def count_row(reference: str, hypothesis: str) -> ErrorCounts:
    expected, found = reference.split(), hypothesis.split()
    characters = _characters(expected)
    if expected == found:
        return ErrorCounts(words=len(expected), characters=len(characters))
    substitutions, insertions, deletions = _word_edits(expected, found)
    return ErrorCounts(
        errors=substitutions + insertions + deletions,
        words=len(expected),
        substitutions=substitutions,
        insertions=insertions,
        deletions=deletions,
        character_errors=Levenshtein.distance(
            characters, _characters(found), score_hint=_FEW_EDITS
        ),
        characters=len(characters),
    )


def count_rows(references: Iterable[str], hypotheses: Iterable[str]) -> list[ErrorCounts]:
    return [count_row(*pair) for pair in zip(references, hypotheses, strict=True)]


def total(rows: Iterable[ErrorCounts]) -> ErrorCounts:
    return sum(rows, ErrorCounts())


def count_errors(references: Iterable[str], hypotheses: Iterable[str]) -> ErrorCounts:
    return total(count_rows(references, hypotheses))


def align(reference: str, hypothesis: str, by_character: bool = False) -> list[tuple[str, str]]:
    """Pairs of a reference's word and the word recognised for it, either of which may be `GAP`."""
    expected, found = reference.split(), hypothesis.split()
    if by_character:
        expected, found = list(_characters(expected)), list(_characters(found))
    if len(expected) * len(found) <= _MOST_CELLS_ALIGNED:
        return kaldialign.align(expected, found, GAP)
    pairs: list[tuple[str, str]] = []
    for run in Levenshtein.opcodes(expected, found, score_hint=_FEW_EDITS):
        sides = expected[run.src_start : run.src_end], found[run.dest_start : run.dest_end]
        pairs += zip_longest(*sides, fillvalue=GAP)
    return pairs
