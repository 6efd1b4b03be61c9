"""The one scorer: training's validation, `evaluate` and `score` all count errors here."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import kaldialign

GAP = ""
"""In an alignment, the side of an insertion or a deletion that has no word."""


@dataclass(frozen=True, slots=True)
class ErrorCounts:
    """Totals over some rows. `words` and `characters` are the references', with their spaces."""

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


def count_row(reference: str, hypothesis: str) -> ErrorCounts:
    expected, found = reference.split(), hypothesis.split()
    characters = " ".join(expected)
    if expected == found:
        return ErrorCounts(words=len(expected), characters=len(characters))
    edits = kaldialign.edit_distance(expected, found)
    return ErrorCounts(
        errors=edits["total"],
        words=len(expected),
        substitutions=edits["sub"],
        insertions=edits["ins"],
        deletions=edits["del"],
        character_errors=kaldialign.edit_distance(characters, " ".join(found))["total"],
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
        return kaldialign.align(" ".join(expected), " ".join(found), GAP)
    return kaldialign.align(expected, found, GAP)
