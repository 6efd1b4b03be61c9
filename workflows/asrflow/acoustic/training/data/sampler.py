"""Which rows each optimiser step trains on: a function of the seed and the step alone.

Lhotse's samplers are streams, which must be replayed to find a place in them. Here Lhotse sets
the buckets, and every epoch has the same number of steps, so any step is found at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets
from numpy.typing import NDArray

from asrflow.acoustic.training.data.index import RowIndex, is_alignable

_MOST_ROWS_FOR_BUCKET_BOUNDS = 50_000
_LEAST_STEPS_A_BUCKET = 2


@dataclass(frozen=True)
class SampledRows:
    """Row numbers, the speed that each is played at, and its duration at that speed."""

    numbers: NDArray[np.int64]
    speeds: NDArray[np.float64]
    durations: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: slice | NDArray[np.int64]) -> "SampledRows":
        return SampledRows(self.numbers[which], self.speeds[which], self.durations[which])

    def longest_first(self) -> "SampledRows":
        return self[np.argsort(-self.durations, kind="stable")]


class Sampler:
    def __init__(
        self, index: RowIndex, seconds: float, buckets: int, speeds: Sequence[float], seed: int
    ) -> None:
        self._index, self._speeds, self._seed = index, speeds, seed
        self._usable = np.flatnonzero(is_alignable(index))
        durations = np.sort(self._draw(np.random.default_rng([seed, 0])).durations)
        steps = int(np.clip(round(durations.sum() / seconds), 1, len(durations)))
        buckets = min(buckets, steps // _LEAST_STEPS_A_BUCKET)
        self._bucket_of_place = _buckets_of(durations, buckets)
        self._step_bounds = _even_cuts(durations, self._bucket_of_place, steps)
        self.steps_an_epoch = len(self._step_bounds) - 1
        self._dealt: tuple[int, SampledRows, NDArray[np.int64]] | None = None

    def rows_at(self, step: int) -> SampledRows:
        """The global batch of a step, counted from 0, longest row first."""
        epoch, place = divmod(step, self.steps_an_epoch)
        if self._dealt is None or self._dealt[0] != epoch:
            self._dealt = (epoch, *self._deal(epoch))
        _, rows, step_order = self._dealt
        batch = step_order[place]
        return rows[self._step_bounds[batch] : self._step_bounds[batch + 1]].longest_first()

    def largest_batches(self) -> list[tuple[int, float]]:
        """The most rows and the longest duration of each bucket's batches, longest first."""
        durations = self._deal(0)[0].durations
        starts = self._step_bounds[:-1]
        sizes, longest = np.diff(self._step_bounds), np.maximum.reduceat(durations, starts)
        longest[-1] = self._index["duration"][self._usable].max() / min(*self._speeds, 1)
        buckets = self._bucket_of_place[starts]
        return [
            (int(sizes[buckets == bucket].max()), float(longest[buckets == bucket].max()))
            for bucket in np.unique(buckets)[::-1]
        ]

    def _draw(self, rng: np.random.Generator) -> SampledRows:
        """An epoch's rows. One of weight 2.5 comes twice, or in half of the epochs three times."""
        weights = self._index["weight"][self._usable].astype(np.float64)
        copies = np.floor(weights).astype(np.int64)
        for weight in np.unique(weights[weights > copies]):
            members = np.flatnonzero(weights == weight)
            extra = int(np.ceil(round(weight % 1 * len(members), 3)))
            copies[rng.choice(members, extra, replace=False)] += 1
        numbers = np.repeat(self._usable, copies)
        entries = self._index[numbers]
        speeds = rng.choice(self._speeds, len(numbers))
        too_fast = (speeds > 1) & ((entries["frames"] - 2) / speeds < entries["frames_needed"])
        speeds[too_fast] = 1
        return SampledRows(numbers, speeds, entries["duration"] / speeds)

    def _deal(self, epoch: int) -> tuple[SampledRows, NDArray[np.int64]]:
        rng = np.random.default_rng([self._seed, epoch])
        rows = self._draw(rng)
        by_duration = np.lexsort((rng.random(len(rows)), rows.durations))
        within_buckets = np.lexsort((rng.random(len(rows)), self._bucket_of_place))
        return rows[by_duration[within_buckets]], rng.permutation(self.steps_an_epoch)


def _buckets_of(sorted_durations: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    if count < 2:
        return np.zeros(len(sorted_durations), np.int64)
    sample = sorted_durations[:: len(sorted_durations) // _MOST_ROWS_FOR_BUCKET_BOUNDS + 1]
    cuts = [SimpleNamespace(duration=duration) for duration in sample]
    bounds = estimate_duration_buckets(cuts, min(count, len(cuts)))
    return np.searchsorted(bounds, sorted_durations, side="right")


def _even_cuts(
    sorted_durations: NDArray[np.float64], buckets: NDArray[np.int64], steps: int
) -> NDArray[np.int64]:
    """Places that cut the bucketed rows into batches with about the same audio."""
    expected = np.bincount(buckets, sorted_durations)[buckets] / np.bincount(buckets)[buckets]
    middles = np.cumsum(expected) - expected / 2
    return np.unique(np.searchsorted(middles, np.linspace(0, expected.sum(), steps + 1)))


def split_into_micro_batches(rows: SampledRows, device_seconds: float) -> list[SampledRows]:
    """Equal parts of `rows`, which come longest first, that each fit the device when padded."""
    rows_a_part = max(1, int(device_seconds // rows.durations[0]))
    parts = np.array_split(np.arange(len(rows)), -(-len(rows) // rows_a_part))
    return [rows[part] for part in parts]
