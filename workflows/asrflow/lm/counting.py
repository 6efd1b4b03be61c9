"""Counting n-grams a chunk at a time, in memory that follows the distinct n-grams."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import BinaryIO

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

SPECIAL_WORDS = ("<unk>", "<s>", "</s>")
UNKNOWN, START, END = range(3)
CHUNK_BYTES = 2**19

Indices = NDArray[np.int32]


@dataclass(frozen=True)
class Ngrams:
    """The distinct n-grams of one order. `context` and `suffix` point into the order below."""

    context: Indices
    """The n-gram without its last word."""
    suffix: Indices
    """The n-gram without its first word."""
    word: Indices
    count: NDArray[np.uint32]


class _NgramCounter:
    """N-grams of one order, numbered as they first appear, and found by (context, last word)."""

    def __init__(self) -> None:
        self.keys = np.empty(0, np.int64)
        self.numbers = np.empty(0, np.int32)
        self.suffix = np.empty(0, np.int32)
        self.count = np.empty(0, np.uint32)

    def add(self, context: Indices, word: Indices, suffix: Indices) -> Indices:
        """Count these occurrences, and return the number of each."""
        keys, inverse, counts = np.unique(
            context.astype(np.int64) << 32 | word, return_inverse=True, return_counts=True
        )
        places = np.searchsorted(self.keys, keys)
        known = places < len(self.keys)
        known[known] = self.keys[places[known]] == keys[known]
        new = ~known
        numbers = np.empty(len(keys), np.int32)
        numbers[known] = self.numbers[places[known]]
        numbers[new] = np.arange(len(self.keys), len(self.keys) + new.sum())
        suffixes = np.empty(len(keys), np.int32)
        suffixes[inverse] = suffix
        self.count[numbers[known]] += counts[known].astype(np.uint32)
        self.count = np.concatenate([self.count, counts[new].astype(np.uint32)])
        self.suffix = np.concatenate([self.suffix, suffixes[new]])
        self.keys = np.insert(self.keys, places[new], keys[new])
        self.numbers = np.insert(self.numbers, places[new], numbers[new])
        return numbers[inverse]

    def sorted(self, lower_ranks: Indices) -> tuple[Ngrams, Indices]:
        """The n-grams in the order of their words, which chunks do not affect, and their ranks."""
        context = lower_ranks[self.keys >> 32]
        order = np.argsort(context, kind="stable")
        numbers = self.numbers[order]
        ranks = np.empty_like(numbers)
        ranks[numbers] = np.arange(len(numbers), dtype=np.int32)
        word = self.keys.astype(np.int32)[order]
        suffix = lower_ranks[self.suffix[numbers]]
        return Ngrams(context[order], suffix, word, self.count[numbers]), ranks


def count_ngrams(
    text: BinaryIO, order: int, on_read: Callable[[int], None], chunk_bytes: int = CHUNK_BYTES
) -> tuple[list[bytes], list[Ngrams]]:
    """The vocabulary, and the n-grams of each order, of UTF-8 text with one sentence a line."""
    vocabulary: defaultdict[bytes, int] = defaultdict(count().__next__)
    for special in SPECIAL_WORDS:
        vocabulary[special.encode()]
    tables = [_NgramCounter() for _ in range(order - 1)]
    # Chunks grow with the tables, since every chunk rewrites them.
    while chunk := text.read(max(chunk_bytes, len(tables[-1].keys) // 4)) + text.readline():
        # As bytes: `str.split` would also cut at the code points that stand for some tokens.
        words = (chunk.removesuffix(b"\n") + b"\n").replace(b"\n", b" </s> ").split()
        stream = np.fromiter(map(vocabulary.__getitem__, words), np.int32, len(words))
        del words
        _count_windows(_windows(stream, order), tables)
        on_read(len(chunk))

    ranks = np.arange(len(vocabulary), dtype=np.int32)
    root = np.zeros_like(ranks)
    orders = [Ngrams(root, root, ranks, np.zeros(len(ranks), np.uint32))]
    while tables:
        ngrams, ranks = tables.pop(0).sorted(ranks)
        orders.append(ngrams)
    np.add.at(orders[0].count, orders[1].word, orders[1].count)
    return list(vocabulary), orders


def _windows(stream: Indices, order: int) -> Indices:
    """For each word, the `order` words that end with it, padded with <s> at a sentence's start."""
    starts = np.flatnonzero(np.concatenate([[True], stream[:-1] == END]))
    padded = np.insert(stream, np.repeat(starts, order - 1), START)
    windows = sliding_window_view(padded, order)
    return windows[windows[:, -1] != START]


def _count_windows(windows: Indices, tables: list[_NgramCounter]) -> None:
    words = np.ascontiguousarray(windows[:, -1])
    # By position, the number of the n-gram that ends there, for the order last counted.
    numbers = tables[0].add(windows[:, -2], words, words)
    for length, table in enumerate(tables[1:], start=3):
        # Only the last <s> of the padding belongs to the sentence.
        ends = np.flatnonzero(windows[:, 1 - length] != START)
        numbers[ends] = table.add(numbers[ends - 1], words[ends], numbers[ends])
