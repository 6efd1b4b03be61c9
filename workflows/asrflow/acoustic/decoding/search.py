"""Finding the best path through CTC log-probabilities, or a transducer's encoded frames."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from asrflow.acoustic.settings import SearchValues

if TYPE_CHECKING:
    from torch import Tensor


class LexiconWord(NamedTuple):
    text: str
    frames: slice


@dataclass(frozen=True)
class Hypothesis:
    path: Tensor
    """CTC's label of each frame. A transducer's id, first frame and duration of each token."""
    words: list[LexiconWord] | None = None
    """From a search over a lexicon, whose words are not always what its path spells."""

    @classmethod
    def joined(cls, parts: Sequence[Hypothesis]) -> Hypothesis:
        import torch

        words, start = [], 0
        for part in parts:
            for text, frames in part.words or ():
                words.append(LexiconWord(text, slice(start + frames.start, start + frames.stop)))
            start += len(part.path)
        path = torch.cat([part.path for part in parts])
        return cls(path, None if parts[0].words is None else words)


class Search(ABC):
    @abstractmethod
    def best(self, log_probs: Sequence[Tensor]) -> list[Hypothesis]:
        """One for each row."""

    def tidy(self, text: str) -> str:
        """The text of such a path, without what only this search puts into it."""
        return text

    @property
    def family(self) -> Hashable:
        """Searches of one family can share a batch."""
        return self

    def best_by(self, searches: Sequence[Self], log_probs: Sequence[Tensor]) -> list[Hypothesis]:
        """Each row under its own search of this one's family."""
        return self.best(log_probs)


class Searches(Protocol):
    """The searches that one model can be decoded with, over one LM and one list of phrases."""

    def choose(self, values: SearchValues) -> Search:
        """It boosts `weighted(phrases, values.boost_weight)`."""


class GreedySearch(Search):
    def best(self, log_probs: Sequence[Tensor]) -> list[Hypothesis]:
        return [Hypothesis(row.argmax(-1)) for row in log_probs]

    def choose(self, values: SearchValues) -> Search:
        return self


GREEDY = GreedySearch()
