"""The lm stage's subword ARPA file as NeMo's n-gram model.

NeMo's own reader, which gives the same tensors, adds one n-gram at a time in Python. That takes
longer than tuning the weights, and `transcribe` would wait for it at every start.
"""

import math
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nemo.collections.asr.parts.submodules.ngram_lm import (
    DEFAULT_TOKEN_OFFSET,
    NGramGPULanguageModel,
)
from nemo.collections.asr.parts.submodules.ngram_lm.ngram_lm_batched import SuffixTreeStorage
from numpy.typing import NDArray

from asrflow.lm.arpa import Entry, numbers_of, read_entries, read_sizes

_START, _END, _UNKNOWN = -1, -2, -3
_MARKERS = {"<s>": _START, "</s>": _END, "<unk>": _UNKNOWN}


class _Ngrams(NamedTuple):
    symbols: NDArray[np.int32]
    weights: NDArray[np.float64]
    backoffs: NDArray[np.float64]


def read_ngram(arpa: Path, vocab_size: int) -> NGramGPULanguageModel:
    sizes = read_sizes(arpa)
    tree = SuffixTreeStorage(
        num_states_max=2 + vocab_size + sum(sizes[1:-1]),
        num_arcs_max=sum(sizes) + 2 * vocab_size + 1,
        vocab_size=vocab_size,
        max_order=len(sizes),
    )
    sections = _sections(arpa)
    _add_unigrams(tree, next(sections))
    for ngrams in sections:
        _add_longer(tree, ngrams)
    counts = np.bincount(tree.arcs["from"][: tree.num_arcs], minlength=len(tree.states))
    tree.states["arcs_end"] = np.where(counts, counts.cumsum(), 0)
    tree.states["arcs_start"] = tree.states["arcs_end"] - counts
    return NGramGPULanguageModel.from_suffix_tree(tree)


def _add_unigrams(tree: SuffixTreeStorage, ngrams: _Ngrams) -> None:
    """State 0 has no context and an arc for each token; state 1 starts a sentence."""
    labels, arcs = ngrams.symbols[:, 0], tree.arcs[: tree.vocab_size]
    seen = np.flatnonzero(labels >= 0)[labels[labels >= 0].argsort()]
    tree.num_arcs, tree.num_states = tree.vocab_size, 2 + len(seen)
    arcs["ilabel"] = np.arange(tree.vocab_size)
    # The tokens that the text lacks share the probability of <unk>.
    arcs["weight"] = ngrams.weights[labels == _UNKNOWN] - math.log(max(1, len(arcs) - len(seen)))
    arcs["weight"][labels[seen]] = ngrams.weights[seen]
    arcs["to"][labels[seen]] = np.arange(2, tree.num_states)
    states = tree.states[: tree.num_states]
    states["order"] = [1, *[2] * (len(states) - 1)]
    states["backoff_w"][1:] = ngrams.backoffs[[*np.flatnonzero(labels == _START), *seen]]
    states["final"][:1] = ngrams.weights[labels == _END]


def _add_longer(tree: SuffixTreeStorage, ngrams: _Ngrams) -> None:
    known, order = tree.arcs[: tree.num_arcs], ngrams.symbols.shape[1]
    sorted_keys = known["from"].astype(np.int64) * tree.vocab_size + known["ilabel"]

    def states_of(symbols: NDArray[np.int32]) -> NDArray[np.int64]:
        states = np.where(symbols[:, 0] == _START, 1, known["to"][symbols[:, 0]]).astype(np.int64)
        for labels in symbols.T[1:]:
            states[:] = known["to"][sorted_keys.searchsorted(states * tree.vocab_size + labels)]
        return states

    origins, labels = states_of(ngrams.symbols[:, :-1]), ngrams.symbols[:, -1]
    tree.states["final"][origins[labels == _END]] = ngrams.weights[labels == _END]
    rows = np.lexsort((labels, origins))
    rows = rows[labels[rows] >= 0]
    arcs = tree.arcs[tree.num_arcs : tree.num_arcs + len(rows)]
    arcs["from"], arcs["ilabel"], arcs["weight"] = origins[rows], labels[rows], ngrams.weights[rows]
    arcs["to"] = states_of(ngrams.symbols[rows, 1:])
    tree.num_arcs += len(rows)
    if order < tree.max_order:
        states = tree.states[tree.num_states : tree.num_states + len(rows)]
        states["order"], states["backoff_w"] = order + 1, ngrams.backoffs[rows]
        states["backoff_to"] = arcs["to"]
        arcs["to"] = tree.num_states + np.arange(len(rows))
        tree.num_states += len(rows)


def _sections(arpa: Path) -> Iterator[_Ngrams]:
    for order, batches in groupby(read_entries(arpa), key=itemgetter(0)):
        parts = [_as_arrays(entries, order) for _, entries in batches if entries]
        yield _Ngrams(*map(np.concatenate, zip(*parts, strict=True)))


def _as_arrays(entries: list[Entry], order: int) -> _Ngrams:
    """With each marker as one character too, the symbols stand at every other place."""
    words = " ".join([entry[1] for entry in entries])
    for marker, symbol in _MARKERS.items():
        words = words.replace(marker, chr(symbol + DEFAULT_TOKEN_OFFSET))
    symbols = np.array([words[::2]]).view(np.int32).reshape(-1, order) - DEFAULT_TOKEN_OFFSET
    return _Ngrams(symbols, *(numbers * math.log(10) for numbers in numbers_of(entries)))
