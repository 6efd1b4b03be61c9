"""Finding the best path through CTC log-probabilities."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor


class Search(Protocol):
    def best_paths(self, log_probs: Sequence[Tensor]) -> list[Tensor]:
        """For each row, the label of each frame."""

    def tidy(self, text: str) -> str:
        """The text of such a path, without what only this search puts into it."""


class GreedySearch:
    def best_paths(self, log_probs: Sequence[Tensor]) -> list[Tensor]:
        return [row.argmax(-1) for row in log_probs]

    def tidy(self, text: str) -> str:
        return text


GREEDY = GreedySearch()
