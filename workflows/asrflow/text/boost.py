"""The file of phrases to favour: one a line, each with an optional tab and weight."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.base.textfile import excerpt, open_text, require_text

MOST_PHRASES = 100_000
LONGEST_PHRASE = 200
HIGHEST_WEIGHT = 100
_WEIGHT = re.compile(r"\+?(\d+([.,]\d*)?|[.,]\d+)")
# "Boeing 747" is a phrase, but "Boeing;2", "Boeing,2" and "Boeing   2" can only mean a weight.
_WEIGHT_WITHOUT_TAB = re.compile(r'(\D[,;|:=] *"?|\S {2,})[-+]?\d+([.,]\d+)?"?[,;]*$')
_HEADER = re.compile(r'"?(phrase|word|term)s?"?\s*[\t,;|]\s*"?(weight|boost|score)s?"?', re.I)


@dataclass(frozen=True, order=True)
class Phrase:
    text: str
    weight: float
    """Relative: 1 is the usual strength, whatever the search."""


def read_boost(path: Path, normalise: Callable[[str], str], default_weight: float) -> list[Phrase]:
    """In the order of their texts. One that stands twice takes its higher weight."""
    weights: dict[str, float] = {}
    with open_text(path) as file:
        for number, line in file.lines():
            require_text(path, number, line)
            if not line.strip() or line.lstrip().startswith("#") or _HEADER.fullmatch(line.strip()):
                continue
            try:
                written, weight = _split(line.strip(), default_weight)
            except ValueError as error:
                raise UserError(f"{path}, line {number} ({excerpt(line)!r}): {error}") from None
            if text := normalise(written):
                weights[text] = max(weight, weights.get(text, 0.0))
            if len(weights) > MOST_PHRASES:
                raise UserError(
                    f"{path} has over {MOST_PHRASES:,} phrases. Give so much text as lm.text=."
                )
    if not weights:
        raise UserError(f"{path} has no phrase to boost. Write one on each line.")
    return sorted(Phrase(*item) for item in weights.items())


def _split(line: str, default_weight: float) -> tuple[str, float]:
    written, *cells = (cell.strip().strip('"') for cell in line.split("\t"))
    cells = [cell for cell in cells if cell]
    if len(written) > LONGEST_PHRASE:
        raise ValueError(
            f"a phrase has {LONGEST_PHRASE} characters at most. Give sentences as lm.text=."
        )
    if not cells:
        if _WEIGHT_WITHOUT_TAB.search(written):
            raise ValueError("put a tab between the phrase and its weight.")
        return written, default_weight
    if cells[1:] or not _WEIGHT.fullmatch(cells[0]):
        raise ValueError("after the phrase and a tab, only a weight of 0 or more may follow.")
    if (weight := float(cells[0].replace(",", "."))) > HIGHEST_WEIGHT:
        raise ValueError(f"the highest weight is {HIGHEST_WEIGHT}, and the usual one is 1.")
    return written, weight


def words_of(phrases: Iterable[Phrase]) -> list[str]:
    return sorted({word for phrase in phrases for word in phrase.text.split()})
