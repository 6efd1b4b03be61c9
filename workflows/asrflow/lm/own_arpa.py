"""A word ARPA file from elsewhere: checked, and copied in the one form that KenLM reads."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, takewhile
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.io.textfile import is_undecoded, open_text
from asrflow.text.scripts import is_unspaced

_MARKERS = {"<s>", "</s>", "<unk>", "<UNK>"}
# KenLM, which reads the model in Riva, is built for these.
_ORDERS = range(2, 7)
_COUNT = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")
_SECTION = re.compile(r"\\(\d+)-grams:")
_NUMBER = re.compile(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?|-inf")
# Not `str.split`, which also cuts at characters that stand for tokens.
_FIELD = re.compile(r"[^ \t]+")
_PIECE = re.compile(r"▁.*|##.+|.+@@")


def arpa_words(source: Path) -> list[str]:
    """Without the sentence marks. Reads no further than the unigrams."""
    return [word for word in _unigrams(source) if word not in _MARKERS]


def check_word_model(source: Path) -> None:
    """What the start of the file can tell."""
    header = takewhile(lambda item: not _SECTION.fullmatch(item[1]), _model_lines(source))
    order = sum(bool(_COUNT.fullmatch(line)) for _, line in header)
    unigrams = _unigrams(source)
    words = [word for word in unigrams if word not in _MARKERS]
    if _are_subwords(words):
        raise UserError(
            f"{source} is a subword LM, the wrong kind: its words are tokens such as "
            f"{', '.join(map(repr, words[:3]))}. Riva's decoder needs an LM of whole words. Give "
            "one, such as the words.arpa of `asrflow lm`, or give the text as lm.text=."
        )
    if order not in _ORDERS:
        raise UserError(
            f"{source} has order {order}, and Riva's decoder reads orders {_ORDERS[0]} to "
            f"{_ORDERS[-1]}. Give another model, or its text as lm.text=."
        )
    if missing := sorted({"<s>", "</s>"} - set(unigrams)):
        raise UserError(f"{source} has no {missing[0]}. Build it again, with sentence marks.")


def copy_arpa(source: Path, target: Path, respell: Callable[[str], str] = str) -> list[str]:
    """Copy it as plain UTF-8 with tabs, checking it against its header. Returns its words."""
    promised: dict[int, int] = {}
    found: dict[int, int] = {}
    order = 0
    with target.open("w", encoding="utf-8") as copy:
        for number, line in _model_lines(source):
            fields = _FIELD.findall(line)
            if order and len(fields) - order in (1, 2) and _NUMBER.fullmatch(fields[0]):
                found[order] += 1
                words = respell(" ".join(fields[1 : order + 1]))
                line = "\t".join([fields[0], words, *fields[order + 1 :]])
            elif section := _SECTION.fullmatch(line):
                found[order := int(section[1])] = 0
            elif count := _COUNT.fullmatch(line):
                promised[int(count[1])] = int(count[2])
                line = f"ngram {count[1]}={count[2]}"
            elif line not in ("", "\\data\\", "\\end\\"):
                raise UserError(
                    f"{source}, line {number}: expected a log-probability and words, "
                    f"found {line[:60]!r}. Write the ARPA file again."
                )
            # KenLM wants an empty line before each section, and none elsewhere.
            if line:
                copy.write(f"\n{line}\n" if line[0] == "\\" and promised else f"{line}\n")
    for order, expected in promised.items():
        if found.get(order, 0) != expected:
            raise UserError(
                f"{source} promises {expected:,} {order}-grams and holds {found.get(order, 0):,}. "
                "Write the ARPA file again."
            )
    return arpa_words(target)


def _unigrams(source: Path) -> list[str]:
    lines = dropwhile(lambda line: line != "\\1-grams:", (x for _, x in _model_lines(source)))
    next(lines, None)
    entries = map(_FIELD.findall, takewhile(lambda line: not line.startswith("\\"), lines))
    return [fields[1] for fields in entries if len(fields) > 1]


def _are_subwords(words: Sequence[str]) -> bool:
    """Pieces with a tokenizer's marks, or NeMo's one character for each token."""
    if sum(bool(_PIECE.fullmatch(word)) for word in words) > len(words) / 50:
        return True
    letters = "".join(words)
    is_spelling_alphabet = letters.isascii() and letters.isalnum()
    return 0 < len(words) == len(letters) and not (
        is_spelling_alphabet or is_unspaced(None, letters)
    )


def _model_lines(source: Path) -> Iterator[tuple[int, str]]:
    """The lines from the start marker to the end marker; tools write comments around them."""
    started = False
    with open_text(source) as file:
        for number, raw in file.lines():
            if is_undecoded(line := raw.strip(" \t")):
                raise UserError(
                    f"{source}, line {number}: this is not UTF-8 text. lm.arpa takes an "
                    "ARPA file in UTF-8, plain or gzipped, and not KenLM's binary format."
                )
            started = started or line == "\\data\\"
            if started:
                yield number, line
                if line == "\\end\\":
                    return
    if started:
        raise UserError(f"{source} is cut short: it has no \\end\\ line. Copy or write it again.")
    raise UserError(
        f"{source} has no \\data\\ line. lm.arpa takes an ARPA file; give sentences as lm.text=."
    )
