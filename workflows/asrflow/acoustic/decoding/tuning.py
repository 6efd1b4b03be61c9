"""Choosing a search's weights and beam on dev, without trying all of them on all of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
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

    def choose(self, dev: Sequence[Row], fallback: SearchValues | None) -> SearchValues:
        """`fallback` is one more candidate, which is never dropped early."""
        sample = spread_sample(dev, self.settings.tuning_seconds)
        always, candidates = [fallback] if fallback else [], self.settings.weight_grid
        for rows in _growing_parts(sample):
            self._try(rows, [*always, *candidates])
            ranked = sorted(candidates, key=self._rank)
            kept = max(_FEWEST_KEPT, math.ceil(len(ranked) * _SHARE_KEPT))
            last_kept = self._rank(ranked[:kept][-1])[0]
            candidates = [each for each in candidates if self._rank(each)[0] <= last_kept]
        best = min([*always, *candidates], key=self._rank)
        return best if best == fallback else self._widen(sample, best)

    def table(self) -> list[dict[str, Any]]:
        return [{**asdict(values), **counts.as_json()} for values, counts in self.tried.items()]

    def _widen(self, sample: Sequence[Row], best: SearchValues) -> SearchValues:
        for beam_size in self.settings.beam_sizes[1:]:
            if not (errors := self._rank(best)[0][0]):
                break
            self._try(sample, [wider := replace(best, beam_size=beam_size)])
            if self._rank(wider)[0][0] > errors * (1 - _LEAST_GAIN):
                break
            best = wider
        return best

    def _try(self, rows: Sequence[Row], candidates: Sequence[SearchValues]) -> None:
        references = [row.text for row in rows]
        for values, texts in zip(candidates, self.decode(rows, candidates), strict=True):
            self.tried[values] = count_errors(references, texts)

    def _rank(self, values: SearchValues) -> tuple[tuple[int, int], float, float]:
        """Of equals, the weights nearest to zero come first."""
        errors = badness(self.tried[values], self.by_character)
        return errors, values.lm_weight, abs(values.insertion_bonus)


def _growing_parts(sample: Sequence[Row]) -> list[Sequence[Row]]:
    """Each holds the one before, and the last is the whole sample."""
    parts, seconds = [sample], sum(row.duration for row in sample)
    if seconds <= _MOST_SECONDS_IN_ONE_ROUND:
        return parts
    while (seconds := seconds / 2) >= _FIRST_ROUND_SECONDS:
        parts.insert(0, spread_sample(sample, seconds))
    return parts
