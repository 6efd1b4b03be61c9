"""Interpolated modified Kneser-Ney smoothing (Chen and Goodman, 1998), pruned as KenLM prunes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrflow.lm.counting import START, Indices, Ngrams

# For counts of 1, 2 and more, where the text is too small or too regular to estimate them.
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)

Floats = NDArray[np.float64]


@dataclass
class SmoothedNgrams:
    """One order of a backoff model. `context` points into the order below."""

    context: Indices
    word: Indices
    kept: NDArray[np.bool_]
    log_probability: NDArray[np.float32]
    log_backoff: NDArray[np.float32] | None = None


def smooth(counted: list[Ngrams], prune: Sequence[int]) -> list[SmoothedNgrams]:
    """The model for these counts. The list is emptied on the way, to free its memory."""
    orders: list[SmoothedNgrams] = []
    # Below the unigrams lies the uniform distribution over every word but <s>.
    lower = np.array([1 / (len(counted[0].word) - 1)])
    while counted:
        ngrams = counted.pop(0)
        counts = _adjusted_counts(ngrams, counted[0] if counted else None)
        threshold = prune[min(len(orders), len(prune) - 1)]
        kept = ngrams.count > threshold if orders else np.ones(len(counts), bool)
        # What a pruned n-gram would have had goes to its context's backoff.
        share = (counts - discounts(counts)[np.minimum(counts, 3)]) * kept
        totals = np.maximum(np.bincount(ngrams.context, counts, len(lower)), 1)
        share /= totals[ngrams.context]
        backoff = 1 - np.bincount(ngrams.context, share, len(lower))
        share += backoff[ngrams.context] * lower[ngrams.suffix]
        lower = share
        if orders:
            orders[-1].log_backoff = np.log10(backoff).astype(np.float32)
        orders.append(
            SmoothedNgrams(ngrams.context, ngrams.word, kept, np.log10(lower).astype(np.float32))
        )
    orders[0].log_probability[START] = -99
    # NeMo cannot read an order with no n-grams, which very short sentences would leave.
    while not orders[-1].kept.any():
        orders.pop()
    orders[-1].log_backoff = None
    return orders


def discounts(counts: NDArray[np.uint32]) -> Floats:
    """What is taken from a count of 0, 1, 2, and 3 or more."""
    having = np.bincount(np.minimum(counts, 5), minlength=6)
    if having[1:4].all():
        y = having[1] / (having[1] + 2 * having[2])
        estimated = [k - (k + 1) * y * having[k + 1] / having[k] for k in (1, 2, 3)]
        if min(estimated) > 0:
            return np.array([0, *estimated])
    return np.array([0, *FALLBACK_DISCOUNTS])


def _adjusted_counts(ngrams: Ngrams, higher: Ngrams | None) -> NDArray[np.uint32]:
    """How many different words come before each n-gram; after <s>, where none can, its count."""
    if higher is None:
        return ngrams.count
    preceding = np.bincount(higher.suffix, minlength=len(ngrams.count)).astype(np.uint32)
    return np.where(preceding > 0, preceding, ngrams.count)
