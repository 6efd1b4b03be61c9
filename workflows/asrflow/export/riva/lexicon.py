"""The files of Riva's flashlight decoder: the word ARPA, the word list and the lexicon."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.base.textfile import is_undecoded, open_text

ARPA_NAME = "words.arpa"
WORD_LIST_NAME = "words.txt"
LEXICON_NAME = "lexicon.txt"

_MARKERS = {"<s>", "</s>", "<unk>", "<UNK>"}
_COUNT = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")
_SECTION = re.compile(r"\\(\d+)-grams:")
_ENTRY = re.compile(r"(?:[-+]?[\d.]+(?:[eE][-+]?\d+)?|-inf)[ \t]+([^ \t]+)")


@dataclass(frozen=True)
class Lexicon:
    words: frozenset[str]
    left_out: list[str]
    """Words of the ARPA file that the model cannot write."""


def copy_arpa(source: Path, target: Path) -> list[str]:
    """Copy a word ARPA as plain UTF-8, checking it against its header. Returns its words."""
    promised: dict[int, int] = {}
    found: dict[int, int] = {}
    words, order = [], 0
    with target.open("w", encoding="utf-8") as copy:
        for number, line in _model_lines(source):
            copy.write(line + "\n")
            if order and (entry := _ENTRY.match(line)):
                found[order] += 1
                if order == 1 and entry[1] not in _MARKERS:
                    words.append(entry[1])
            elif section := _SECTION.fullmatch(line):
                found[order := int(section[1])] = 0
            elif count := _COUNT.fullmatch(line):
                promised[int(count[1])] = int(count[2])
            elif line not in ("", "\\data\\", "\\end\\"):
                raise UserError(
                    f"{source}, line {number}: expected a log-probability and words, "
                    f"found {line[:60]!r}. Write the ARPA file again."
                )
    for order, expected in promised.items():
        if found.get(order, 0) != expected:
            raise UserError(
                f"{source} promises {expected:,} {order}-grams and holds {found.get(order, 0):,}. "
                "Write the ARPA file again."
            )
    return words


def _model_lines(source: Path) -> Iterator[tuple[int, str]]:
    """The lines from the start marker to the end marker; tools write comments around them."""
    started = False
    with open_text(source) as file:
        for number, raw in file.lines():
            if is_undecoded(line := raw.strip(" \t")):
                raise UserError(
                    f"{source}, line {number}: this is not UTF-8 text. export.word_arpa takes an "
                    "ARPA file in UTF-8, plain or gzipped, and not KenLM's binary format."
                )
            started = started or line == "\\data\\"
            if started:
                yield number, line
                if line == "\\end\\":
                    return
    if started:
        raise UserError(f"{source} is cut short: it has no \\end\\ line. Copy or write it again.")
    raise UserError(f"{source} has no \\data\\ line. export.word_arpa takes an ARPA file.")


def write_lexicon(
    folder: Path,
    words: Sequence[str],
    spell: Callable[[str], list[int] | None],
    pieces: Sequence[str],
) -> Lexicon:
    kept, left_out = set(), []
    with (
        (folder / WORD_LIST_NAME).open("w", encoding="utf-8") as word_list,
        (folder / LEXICON_NAME).open("w", encoding="utf-8") as lexicon,
    ):
        for word in sorted(set(words)):
            if ids := spell(word):
                kept.add(word)
                word_list.write(f"{word}\n")
                lexicon.write(f"{word}\t{' '.join(pieces[index] for index in ids)}\n")
            else:
                left_out.append(word)
    return Lexicon(frozenset(kept), left_out)
