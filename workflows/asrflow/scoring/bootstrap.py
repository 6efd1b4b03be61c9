"""How far an error rate can be trusted: resampling whole rows, after Bisani and Ney (2004)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from asrflow.scoring.errors import ErrorCounts

REPLICATIONS = 10_000
SIGNIFICANCE_LEVEL = 0.05
_REPLICATIONS_AT_ONCE = 500


@dataclass(frozen=True)
class Comparison:
    difference: float
    """The second system's rate less the first's: negative where the second is better."""
    interval: tuple[float, float]
    p_value: float
    significant: bool


def interval(rows: Sequence[ErrorCounts], by_character: bool = False) -> tuple[float, float]:
    """The 95 % interval of these rows' WER, or CER."""
    pairs = _errors_and_lengths(rows, by_character)
    low, high = _middle(_resampled_rates(pairs))
    errors, length = pairs.sum(axis=0).tolist()
    if low < high or not length:
        return low, high
    # With no errors, or one row, every resampling is alike. This is a count's score interval.
    z = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / 2)
    root = math.sqrt(errors + z * z / 4)
    return (root - z / 2) ** 2 / length, min((root + z / 2) ** 2, max(errors, length)) / length


def compare(
    first: Sequence[ErrorCounts], second: Sequence[ErrorCounts], by_character: bool = False
) -> Comparison:
    """A two-sided paired bootstrap of two systems that were scored on the same rows, in order."""
    pairs = _errors_and_lengths(second, by_character)
    pairs[:, 0] -= _errors_and_lengths(first, by_character)[:, 0]
    differences = _resampled_rates(pairs)
    rarer_sign = min(int((differences >= 0).sum()), int((differences <= 0).sum()))
    p_value = min(1.0, 2 * (rarer_sign + 1) / (REPLICATIONS + 1))
    # Resampling a few rows overstates certainty: k differing rows fall one way once in 2^(k-1).
    p_value = max(p_value, 0.5 ** max(int(np.count_nonzero(pairs[:, 0])) - 1, 0))
    errors, length = pairs.sum(axis=0).tolist()
    return Comparison(
        errors / max(length, 1), _middle(differences), p_value, p_value < SIGNIFICANCE_LEVEL
    )


def _errors_and_lengths(rows: Sequence[ErrorCounts], by_character: bool) -> NDArray[np.int64]:
    pairs = [
        (row.character_errors, row.characters) if by_character else (row.errors, row.words)
        for row in rows
    ]
    return np.array(pairs or [(0, 0)], dtype=np.int64)


def _resampled_rates(pairs: NDArray[np.int64]) -> NDArray[np.float64]:
    # Drawing how often each distinct pair occurs is the same as drawing rows, but does not
    # depend on their order and takes no longer for a million of them.
    distinct, counts = np.unique(pairs, axis=0, return_counts=True)
    generator = np.random.default_rng(0)
    sums = np.concatenate(
        [
            generator.multinomial(len(pairs), counts / len(pairs), _REPLICATIONS_AT_ONCE) @ distinct
            for _ in range(REPLICATIONS // _REPLICATIONS_AT_ONCE)
        ]
    )
    return sums[:, 0] / np.maximum(sums[:, 1], 1)


def _middle(rates: NDArray[np.float64]) -> tuple[float, float]:
    low, high = np.quantile(rates, [SIGNIFICANCE_LEVEL / 2, 1 - SIGNIFICANCE_LEVEL / 2])
    return float(low), float(high)
