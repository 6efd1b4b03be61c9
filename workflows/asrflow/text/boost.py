"""The file of phrases to favour: one a line, each with an optional tab and weight."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.base.settings import Auto
from asrflow.io.textfile import excerpt, open_text, require_text

MOST_PHRASES = 100_000
LONGEST_PHRASE = 200
HIGHEST_WEIGHT = 100
_SHORT_LIST, _WEAKENING = 30, 0.25
_WEIGHT = re.compile(r"\+?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_NO_PHRASE = re.compile(r"\s*($|#|```)")
_SPACED_NUMBER = re.compile(r"\S \d+([.,]\d+)?\s*$")
_LIST_MARK = re.compile(r"[,;]\s*[^\d\s,;]")
# "Boeing 747" is a phrase, but "Boeing;2", "Boeing,2" and "Boeing   2" can only mean a weight.
_WEIGHT_WITHOUT_TAB = re.compile(r'(\D[,;|:=] *"?|\S {2,})[-+]?\d+([.,]\d+)?"?[,;]*$')
_HEADER = re.compile(r'"?(phrase|word|term)s?"?\s*[\t,;|]\s*"?(weight|boost|score)s?"?', re.I)


@dataclass(frozen=True, order=True)
class Phrase:
    text: str
    weight: float
    """Relative: 1 is the usual strength, whatever the search."""
    is_auto: bool = False
    """Its weight is left to dev."""


def weighted(phrases: Iterable[Phrase], auto_weight: float | None) -> tuple[Phrase, ...]:
    """Those that are boosted when dev has chosen this weight. None is for no boosting."""
    if auto_weight is None:
        return ()
    settled = (Phrase(each.text, auto_weight if each.is_auto else each.weight) for each in phrases)
    return tuple(each for each in settled if each.weight)


def untuned_weight(phrases: Sequence[Phrase]) -> float:
    """Where there is no dev set: the more phrases, the more of them sound like what was said."""
    return round(min(1.0, (_SHORT_LIST / len(phrases)) ** _WEAKENING), 2)


def read_boost(path: Path, normalise: Callable[[str], str], default: float | Auto) -> list[Phrase]:
    """In the order of their texts. One that stands twice takes its higher weight."""
    phrases: dict[str, Phrase] = {}
    lines = spaced_numbers = 0
    with open_text(path) as file:
        for number, line in file.lines():
            require_text(path, number, line)
            is_header = _HEADER.fullmatch(line.strip())
            if _NO_PHRASE.match(line) or (is_header and not lines):
                continue
            try:
                if is_header:
                    raise ValueError("this is a header. Remove it, and any title above it.")
                written, weight = _split(line, default)
            except ValueError as error:
                raise UserError(f"{path}, line {number} ({excerpt(line)!r}): {error}") from None
            if (lines := lines + 1) > MOST_PHRASES:
                raise UserError(
                    f"{path} has over {MOST_PHRASES:,} phrases. Give so much text as lm.text=."
                )
            spaced_numbers += bool(_SPACED_NUMBER.search(line))
            if text := normalise(written):
                phrase = Phrase(text, 1.0, True) if weight == "auto" else Phrase(text, weight)
                phrases[text] = max(phrase, phrases.get(text, phrase))
    if spaced_numbers == lines > 1:
        raise UserError(
            f"every line of {path} ends in a space and a number. If those are weights, put a tab "
            "before each. If they belong to the phrases, add a tab and 1 to any line."
        )
    if not phrases:
        raise UserError(f"{path} has no phrase to boost. Write one on each line.")
    return sorted(phrases.values())


def _split(line: str, default: float | Auto) -> tuple[str, float | Auto]:
    written, *cells = (cell.strip().strip('"') for cell in line.split("\t"))
    cells = [cell for cell in cells if cell]
    if not written:
        raise ValueError("the phrase has to come first, with no tab before it.")
    if len(written) > LONGEST_PHRASE:
        raise ValueError(
            f"a phrase has {LONGEST_PHRASE} characters at most. Give sentences as lm.text=."
        )
    if not cells:
        if _WEIGHT_WITHOUT_TAB.search(written):
            raise ValueError("put a tab between the phrase and its weight.")
        if len(_LIST_MARK.findall(written)) > 1:
            raise ValueError("this reads as a list. Put each phrase on a line of its own.")
        return written, default
    if cells[1:] or not _WEIGHT.fullmatch(cells[0]):
        raise ValueError("after the phrase and a tab, only a weight of 0 or more may follow.")
    if (weight := float(cells[0].replace(",", "."))) > HIGHEST_WEIGHT:
        raise ValueError(f"the highest weight is {HIGHEST_WEIGHT}, and the usual one is 1.")
    return written, weight


def words_of(phrases: Iterable[Phrase]) -> list[str]:
    return sorted({word for phrase in phrases for word in phrase.text.split()})
