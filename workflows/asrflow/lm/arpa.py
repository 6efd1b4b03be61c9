"""Writing ARPA files, and scoring sentences with one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from asrflow.lm.kneser_ney import Order

_LINES_AT_ONCE = 2**14
_NEMO_TOKEN_OFFSET = 100


def spell_tokens(ids: Iterable[int]) -> str:
    """Token ids as the one-character words that NeMo's decoder expects in an ARPA file."""
    return " ".join([chr(token + _NEMO_TOKEN_OFFSET) for token in ids])


def write_arpa(
    path: Path,
    vocabulary: Sequence[bytes],
    orders: Sequence[Order],
    on_write: Callable[[int], None],
) -> None:
    spellings = np.array(vocabulary, dtype=object)
    with path.open("wb") as file:
        file.write(b"\\data\\\n")
        for length, order in enumerate(orders, start=1):
            file.write(b"ngram %d=%d\n" % (length, order.kept.sum()))
        for length, order in enumerate(orders, start=1):
            file.write(b"\n\\%d-grams:\n" % length)
            has_backoff = order.log_backoff is not None
            line = b"%.6f\t" + b" ".join([b"%b"] * length) + b"\t%.6f" * has_backoff + b"\n"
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
                on_write(len(cells))
        file.write(b"\n\\end\\\n")


def read_sizes(path: Path) -> list[int]:
    """The number of n-grams of each order."""
    with path.open("rb") as file:
        header = takewhile(lambda line: not line.startswith(b"\\1-grams"), file)
        return [int(line.partition(b"=")[2]) for line in header if line.startswith(b"ngram ")]


@dataclass(frozen=True)
class Perplexity:
    value: float
    """For each known word and each sentence's end."""
    unknown_rate: float


def perplexity(path: Path, sentences: Iterable[str]) -> Perplexity | None:
    """Reads only the n-grams that these sentences need, so the model may be of any size."""
    order = len(read_sizes(path))
    windows = []
    for sentence in sentences:
        words = [b"<s>", *sentence.encode().split(), b"</s>"]
        windows += [words[max(0, end - order) : end] for end in range(2, len(words) + 1)]
    if not windows:
        return None
    wanted = {b" ".join(window[start:]) for window in windows for start in range(len(window))}
    entries = _read_entries(path, wanted | {b"<s>"})
    scores = [_log_probability(entries, window) for window in windows if window[-1] in entries]
    spoken = sum(window[-1] != b"</s>" for window in windows)
    return Perplexity(
        10 ** -(sum(scores) / len(scores)), (len(windows) - len(scores)) / max(spoken, 1)
    )


def _read_entries(path: Path, wanted: set[bytes]) -> dict[bytes, tuple[float, float]]:
    with path.open("rb") as file:
        rows = (line[:-1].split(b"\t") for line in file)
        return {
            row[1]: (float(row[0]), float(row[2]) if len(row) > 2 else 0.0)
            for row in rows
            if len(row) > 1 and row[1] in wanted
        }


def _log_probability(entries: dict[bytes, tuple[float, float]], window: list[bytes]) -> float:
    if entry := entries.get(b" ".join(window)):
        return entry[0]
    backoff = entries.get(b" ".join(window[:-1]), (0.0, 0.0))[1]
    return backoff + _log_probability(entries, window[1:])
