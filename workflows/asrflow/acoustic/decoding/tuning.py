"""Choosing a search's weights, beam and boost on dev, without trying all of them on all of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from asrflow.acoustic.decoding.batching import spread_sample
from asrflow.acoustic.settings import DecodingSettings, SearchValues
from asrflow.io.rows import Row
from asrflow.scoring.errors import ErrorCounts, count_errors

# Each round has twice the audio of the one before, and a third of its candidates.
_FIRST_ROUND_SECONDS = 90.0
_MOST_SECONDS_IN_ONE_ROUND = 600.0
_SHARE_KEPT = 1 / 3
_FEWEST_KEPT = 2
# A wider beam costs a server time, so it has to mend this share of the errors.
_LEAST_GAIN = 0.005
# Each step past the edge of the grid is this much longer than the one before.
_STRIDE = 1.5
# Dev seldom says the phrases, so it shows what they cost and not what they gain.
_BOOST_WEIGHTS = (1.0, 0.7, 0.5, 0.35, 0.2, 0.1)
_MOST_COST_OF_BOOSTING = 0.02

Decode = Callable[[Sequence[Row], Sequence[SearchValues]], list[list[str]]]
"""For each candidate, the rows' transcripts."""


def badness(counts: ErrorCounts, by_character: bool) -> tuple[int, int]:
    words, characters = counts.errors, counts.character_errors
    return (characters, words) if by_character else (words, characters)


@dataclass
class Tuning:
    settings: DecodingSettings
    decode: Decode
    by_character: bool
    tried: dict[SearchValues, ErrorCounts] = field(default_factory=dict)
    """Each candidate's errors in the last round that it took part in."""

    def __post_init__(self) -> None:
        self._weights, self._bonuses = self.settings.lm_weight, self.settings.insertion_bonus

    def choose(self, dev: Sequence[Row], fallback: SearchValues | None) -> SearchValues:
        """`fallback` is one more candidate, which is never dropped early."""
        sample = spread_sample(dev, self.settings.tuning_seconds)
        always, candidates = [fallback] if fallback else [], self.settings.weight_grid
        for rows in _growing_parts(sample):
            self._try(rows, [*always, *candidates])
            candidates += self._past_the_edge(rows, min(candidates, key=self._rank))
            ranked = sorted(candidates, key=self._rank)
            kept = max(_FEWEST_KEPT, math.ceil(len(ranked) * _SHARE_KEPT))
            last_kept = self._rank(ranked[:kept][-1])[0]
            candidates = [each for each in candidates if self._rank(each)[0] <= last_kept]
        best = min([*always, *candidates], key=self._rank)
        return best if best == fallback else self._widen(sample, best)

    def boost(self, dev: Sequence[Row], values: SearchValues) -> SearchValues:
        """With the highest weight at which the phrases add few errors, or else the fewest."""
        sample = spread_sample(dev, self.settings.tuning_seconds)
        self._try(sample, [without := replace(values, boost_weight=0.0)])
        candidates = [replace(values, boost_weight=weight) for weight in _BOOST_WEIGHTS]
        for each in candidates:
            self._try(sample, [each])
            if self._errors(each) <= self._errors(without) * (1 + _MOST_COST_OF_BOOSTING):
                return each
        return min(candidates, key=self._errors)

    def table(self) -> list[dict[str, Any]]:
        return [values.as_settings() | counts.as_json() for values, counts in self.tried.items()]

    def _past_the_edge(self, rows: Sequence[Row], best: SearchValues) -> Iterator[SearchValues]:
        """The grid grows where the best candidate lies on its edge, for as long as that helps."""
        while self._errors(best):
            self._weights = _grown(self._weights, best.lm_weight, is_positive=True)
            self._bonuses = _grown(self._bonuses, best.insertion_bonus)
            weights = _around(self._weights, best.lm_weight)
            bonuses = _around(self._bonuses, best.insertion_bonus)
            near = [SearchValues(*pair, best.beam_size) for pair in product(weights, bonuses)]
            if not (new := [each for each in near if each not in self.tried]):
                return
            self._try(rows, new)
            if self._errors(rival := min(new, key=self._rank)) >= self._errors(best):
                return
            yield (best := rival)

    def _widen(self, sample: Sequence[Row], best: SearchValues) -> SearchValues:
        for beam_size in self.settings.beam_sizes[1:]:
            if not (errors := self._errors(best)):
                break
            self._try(sample, [wider := replace(best, beam_size=beam_size)])
            if self._errors(wider) > errors * (1 - _LEAST_GAIN):
                break
            best = wider
        return best

    def _try(self, rows: Sequence[Row], candidates: Sequence[SearchValues]) -> None:
        references = [row.text for row in rows]
        for values, texts in zip(candidates, self.decode(rows, candidates), strict=True):
            self.tried[values] = count_errors(references, texts)

    def _errors(self, values: SearchValues) -> int:
        return badness(self.tried[values], self.by_character)[0]

    def _rank(self, values: SearchValues) -> tuple[tuple[int, int], float, float]:
        """Of equals, the weights nearest to zero come first."""
        errors = badness(self.tried[values], self.by_character)
        return errors, values.lm_weight, abs(values.insertion_bonus)


def _grown(given: Sequence[float], best: float, is_positive: bool = False) -> list[float]:
    """With one more value beyond `best`, if that is at an end. A single value is not a choice."""
    axis = sorted(set(given))
    if len(axis) == 1 or best not in (axis[0], axis[-1]):
        return axis
    beyond = best + _STRIDE * (best - axis[1 if best == axis[0] else -2])
    return sorted({*axis, round(max(beyond, best / 2) if is_positive else beyond, 3)})


def _around(axis: Sequence[float], value: float) -> Sequence[float]:
    place = axis.index(value)
    return axis[max(0, place - 1) : place + 2]


def _growing_parts(sample: Sequence[Row]) -> list[Sequence[Row]]:
    """Each holds the one before, and the last is the whole sample."""
    parts, seconds = [sample], sum(row.duration for row in sample)
    if seconds <= _MOST_SECONDS_IN_ONE_ROUND:
        return parts
    while (seconds := seconds / 2) >= _FIRST_ROUND_SECONDS:
        parts.insert(0, spread_sample(sample, seconds))
    return parts
