"""Reading and writing ARPA files, and scoring sentences with one."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asrflow.base.console import progress
from asrflow.base.errors import UserError
from asrflow.io.textfile import is_undecoded, open_text
from asrflow.lm.kneser_ney import Floats, SmoothedNgrams

MARKERS = {"<s>", "</s>", "<unk>", "<UNK>"}
_LINES_AT_ONCE = 2**14
_NEMO_TOKEN_OFFSET = 100
_HEADING = re.compile(r"(?m)^ ?\\(data\\|end\\|\d+-grams:) ?$")
_SIZE = re.compile(r"(?m)^ ?ngram \d+ ?= ?(\d+) ?$")
_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?|-inf"

Entry = tuple[str, str, str]
"""A log10 probability, words with a space between them, and a log10 backoff or nothing."""
Entries = Iterable[tuple[int, list[Entry]]]
"""In batches, each after its order."""


def spell_tokens(ids: Iterable[int]) -> str:
    """Token ids as the one-character words that NeMo's decoder expects in an ARPA file."""
    return " ".join([chr(token + _NEMO_TOKEN_OFFSET) for token in ids])


def read_sizes(path: Path) -> list[int]:
    """The number of n-grams of each order."""
    header = takewhile(lambda part: not part[0], _parts(path))
    return [int(n) for _, number, lines in header for n in _parse(_SIZE, path, number, lines)]


def read_entries(path: Path) -> Entries:
    """Read to its end, the file is also held to the sizes in its header."""
    found: Counter[int] = Counter()
    for order, number, lines in _parts(path):
        if order:
            # Not `\S`, since some characters that stand for tokens are white space.
            words = " ".join(["[^ \n]+"] * order)
            line = re.compile(rf"(?m)^ ?({_NUMBER}) ({words})(?: ({_NUMBER}))? ?$")
            entries = _parse(line, path, number, lines)
            found[order] += len(entries)
            yield order, entries
    for order, size in enumerate(read_sizes(path), start=1):
        if found[order] != size:
            raise UserError(
                f"{path} promises {size:,} {order}-grams and holds {found[order]:,}. "
                "Write the ARPA file again."
            )


def read_unigrams(path: Path) -> dict[str, float]:
    """Each word's log10 probability. Reads no further."""
    batches = takewhile(lambda batch: batch[0] == 1, read_entries(path))
    return {word: float(value) for _, entries in batches for value, word, _ in entries}


def numbers_of(entries: Sequence[Entry]) -> tuple[Floats, Floats]:
    """Their log10 probabilities and backoffs."""
    backoffs = [float(entry[2] or 0) for entry in entries]
    return np.array([float(entry[0]) for entry in entries]), np.array(backoffs)


def _parts(path: Path) -> Iterator[tuple[int, int, str]]:
    """Runs of lines, after their order (0 in the header) and the number of their first line.

    Tools write comments before and after the model, and either tabs or spaces within it.
    """
    order = None
    with open_text(path) as file:
        for number, block in file.blocks():
            block = re.sub("  +", " ", block.replace("\t", " "))
            pieces = _HEADING.split(block) if "\\" in block else [block]
            for heading, lines in zip(["", *pieces[1::2]], pieces[::2], strict=True):
                if heading == "data\\":
                    order = 0
                elif heading and order is not None:
                    if heading == "end\\":
                        return
                    order = int(heading.partition("-")[0])
                if is_undecoded(lines):
                    number += [*map(is_undecoded, lines.split("\n"))].index(True)
                    raise UserError(
                        f"{path}, line {number}: this is not UTF-8 text. lm.arpa takes an "
                        "ARPA file in UTF-8, plain or gzipped, and not KenLM's binary format."
                    )
                if order is not None:
                    yield order, number, lines
                number += lines.count("\n")
    if order is not None:
        raise UserError(f"{path} is cut short: it has no \\end\\ line. Copy or write it again.")
    raise UserError(
        f"{path} has no \\data\\ line. lm.arpa takes an ARPA file; give sentences as lm.text=."
    )


def _parse(pattern: re.Pattern[str], path: Path, first_line: int, lines: str) -> list[Any]:
    found = pattern.findall(lines)
    if len(found) <= lines.count("\n"):
        for number, line in enumerate(lines.split("\n"), first_line):
            if line.strip(" ") and not pattern.match(line):
                raise UserError(
                    f"{path}, line {number}: expected a log-probability and words, "
                    f"found {line[:60]!r}. Write the ARPA file again."
                )
    return found


def write_entries(path: Path, sizes: Sequence[int], batches: Entries) -> None:
    """In the one form that KenLM reads: tabs, and an empty line only before each heading."""
    with path.open("w", encoding="utf-8") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {order}={size}\n" for order, size in enumerate(sizes, start=1))
        last_order = 0
        for order, entries in batches:
            if order != last_order:
                file.write(f"\n\\{(last_order := order)}-grams:\n")
            file.writelines("\t".join(entry).removesuffix("\t") + "\n" for entry in entries)
        file.write("\n\\end\\\n")


def write_model(path: Path, vocabulary: Sequence[bytes], orders: Sequence[SmoothedNgrams]) -> None:
    """Straight from the arrays, since writing takes most of an estimate's time."""
    spellings = np.array(vocabulary, dtype=object)
    sizes = [int(order.kept.sum()) for order in orders]
    with path.open("wb") as file, progress(f"writing {path.name}", sum(sizes), "n-grams") as bar:
        file.write(b"\\data\\\n")
        file.writelines(b"ngram %d=%d\n" % pair for pair in enumerate(sizes, start=1))
        for length, order in enumerate(orders, start=1):
            file.write(b"\n\\%d-grams:\n" % length)
            has_backoff = order.log_backoff is not None
            line = b"%.6f\t" + b" ".join([b"%b"] * length) + (b"\t%.6f\n" if has_backoff else b"\n")
            for start in range(0, len(order.kept), _LINES_AT_ONCE):
                rows: Any = start + np.flatnonzero(order.kept[start : start + _LINES_AT_ONCE])
                cells = np.empty((len(rows), 1 + length + has_backoff), dtype=object)
                cells[:, 0] = order.log_probability[rows]
                if order.log_backoff is not None:
                    cells[:, -1] = order.log_backoff[rows]
                for column in range(length, 0, -1):
                    cells[:, column] = spellings[orders[column - 1].word[rows]]
                    rows = orders[column - 1].context[rows]
                file.write(line * len(cells) % tuple(cells.ravel().tolist()))
                bar.advance(len(cells))
        file.write(b"\n\\end\\\n")


class Perplexity(NamedTuple):
    value: float | None = None
    """For each known word and each sentence's end."""
    unknown_rate: float | None = None


def perplexity(path: Path, sentences: Iterable[str]) -> Perplexity:
    """Keeps only the n-grams that these sentences need, so the model may be of any size."""
    order = len(read_sizes(path))
    windows = []
    for sentence in sentences:
        words = ["<s>", *filter(None, sentence.split(" ")), "</s>"]
        windows += [words[max(0, end - order) : end] for end in range(2, len(words) + 1)]
    if not windows:
        return Perplexity()
    wanted = {" ".join(window[start:]) for window in windows for start in range(len(window))}
    known = {
        ngram: (float(value), float(backoff or 0))
        for _, entries in read_entries(path)
        for value, ngram, backoff in entries
        if ngram in wanted or ngram == "<s>"
    }
    scores = [_log_probability(known, window) for window in windows if window[-1] in known]
    spoken = sum(window[-1] != "</s>" for window in windows)
    return Perplexity(
        10 ** -(sum(scores) / len(scores)), (len(windows) - len(scores)) / max(spoken, 1)
    )


def _log_probability(known: dict[str, tuple[float, float]], window: list[str]) -> float:
    if entry := known.get(" ".join(window)):
        return entry[0]
    backoff = known.get(" ".join(window[:-1]), (0.0, 0.0))[1]
    return backoff + _log_probability(known, window[1:])
