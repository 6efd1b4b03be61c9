"""NeMo's batched CTC beam search, with a subword n-gram, a boosting tree or both."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import torch
from nemo.collections.asr.parts.context_biasing.boosting_graph_batched import GPUBoostingTreeModel
from nemo.collections.asr.parts.submodules.ctc_batched_beam_decoding import BatchedBeamCTCComputer
from nemo.collections.asr.parts.submodules.ngram_lm import NGramGPULanguageModel

from asrflow.acoustic.decoding.boosting import boosting_tree
from asrflow.acoustic.decoding.ngram import read_ngram
from asrflow.acoustic.decoding.search import GREEDY, Hypothesis, Search
from asrflow.acoustic.gpus import triton_obstacle
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.acoustic.settings import SearchValues
from asrflow.base.console import note
from asrflow.text.boost import Phrase, weighted

_IMPOSSIBLE = -1e4
_REMEMBERED_SCORES = 2**23
# What a phrase of weight 1 adds for a token. An n-gram holds rare spellings down, so it takes more.
_BOOST, _BOOST_FOR_LM_WEIGHT = 2.0, 1.5


class BeamSearches:
    """The n-gram and the boosting tree are loaded when a search first needs them."""

    def __init__(
        self,
        model: CtcModel,
        arpa: Path | None,
        phrases: Sequence[Phrase],
        search: Callable[..., Search] | None = None,
    ) -> None:
        """`search` takes the arguments of `BeamSearch`, in whose place it stands."""
        self._model, self._arpa, self._phrases = model, arpa, phrases
        self._search = search or BeamSearch
        self._tree = lru_cache(maxsize=1)(self._grow_tree)

    def choose(self, values: SearchValues) -> Search:
        """A beam search if anything adds to the model's own scores; otherwise the greedy path."""
        scorers = []
        if values.lm_weight or values.insertion_bonus:
            scorers.append((self._ngram, values.lm_weight))
        if phrases := weighted(self._phrases, values.boost_weight):
            scorers.append((self._tree(phrases), _BOOST + _BOOST_FOR_LM_WEIGHT * values.lm_weight))
        if not scorers:
            return GREEDY
        return self._search(scorers, values.insertion_bonus, values.beam_size, self._model.device)

    @cached_property
    def _ngram(self) -> NGramGPULanguageModel:
        assert self._arpa
        note("Loading the language model.")
        return load_ngram(self._arpa, self._model.blank, self._model.device)

    def _grow_tree(self, phrases: Sequence[Phrase]) -> GPUBoostingTreeModel:
        return _on_device(boosting_tree(self._model, phrases), self._model.device)


def load_ngram(arpa: Path, vocab_size: int, device: torch.device) -> NGramGPULanguageModel:
    return _on_device(read_ngram(arpa, vocab_size), device)


def _on_device(scorer: NGramGPULanguageModel, device: torch.device) -> NGramGPULanguageModel:
    if device.type == "cpu":
        return _RememberingLm(scorer)
    if scorer.use_triton and (obstacle := triton_obstacle()):
        note(f"Searching without Triton, which is slower: {obstacle}.")
        scorer.use_triton = False
    return scorer.to(device)


@dataclass(frozen=True, eq=False)
class BeamSearch(Search):
    scorers: Sequence[tuple[NGramGPULanguageModel, float]]
    """NeMo's fusion models, each with its weight."""
    insertion_bonus: float
    beam_size: int
    device: torch.device

    @property
    def family(self) -> Hashable:
        return self.beam_size, *(id(scorer) for scorer, _ in self.scorers)

    def best(self, log_probs: Sequence[torch.Tensor]) -> list[Hypothesis]:
        return self.best_by([self] * len(log_probs), log_probs)

    def best_by(
        self, searches: Sequence[Self], log_probs: Sequence[torch.Tensor]
    ) -> list[Hypothesis]:
        """A frame takes about as long for one row as for twenty, so tuning fills its batches."""
        # NeMo lets the frames past a row's length take part in the search, which makes its
        # result depend on the batch. Certain blanks in their place change no hypothesis's score.
        frames, blank = max(map(len, log_probs)), log_probs[0].shape[-1] - 1
        padded = torch.full((len(log_probs), frames, blank + 1), _IMPOSSIBLE)
        padded[:, :, blank] = 0
        for index, row in enumerate(log_probs):
            padded[index, : len(row)] = row
        weights = torch.tensor([[weight for _, weight in each.scorers] for each in searches])
        weights = weights.float().repeat_interleave(self.beam_size, 0).to(self.device)
        bonuses = torch.tensor([float(each.insertion_bonus) for each in searches])
        search = BatchedBeamCTCComputer(
            blank_index=blank,
            beam_size=self.beam_size,
            fusion_models=[_Weighted(lm, weights[:, n]) for n, (lm, _) in enumerate(self.scorers)],
            fusion_models_alpha=[1.0] * len(self.scorers),
            beam_beta=bonuses[:, None, None].to(self.device),
            allow_cuda_graphs=False,
        )
        # Triton launches its kernels on the current GPU, wherever their tensors are.
        current = torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()
        with torch.inference_mode(), current:
            lengths = torch.full((len(log_probs),), frames, device=self.device)
            hypotheses = search(padded.to(self.device), lengths)
            hypotheses.flatten_sort_(score_norm=False)
        paths = hypotheses.transcript_wb[:, 0].cpu()
        return [Hypothesis(path[: len(row)]) for path, row in zip(paths, log_probs, strict=True)]

    def tidy(self, text: str) -> str:
        # The insertion bonus makes the search emit spare word marks, which spell double spaces.
        return " ".join(text.split())


class _Weighted:
    """A fusion model with a weight for each hypothesis, where NeMo takes one for the batch."""

    def __init__(self, lm: NGramGPULanguageModel, weights: torch.Tensor) -> None:
        self._lm, self._weights = lm, weights

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lm, name)

    def advance(self, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scores, next_states = self._lm.advance(states)
        return scores.mul_(self._weights[:, None]), next_states

    def get_final(self, states: torch.Tensor) -> torch.Tensor:
        return self._lm.get_final(states) * self._weights


class _RememberingLm:
    """On a CPU most of the search's time goes into backing off from the same few states."""

    def __init__(self, lm: NGramGPULanguageModel) -> None:
        self._lm = lm
        self._slots = torch.full((lm.num_states,), -1)
        self._capacity = min(lm.num_states, _REMEMBERED_SCORES // lm.vocab_size)
        self._scores = torch.empty(self._capacity, lm.vocab_size)
        self._next_states = torch.empty(self._capacity, lm.vocab_size, dtype=torch.long)
        self._used = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lm, name)

    def advance(self, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        new = states[self._slots[states] < 0].unique()
        if self._used + len(new) > self._capacity:
            self._slots.fill_(-1)
            self._used = 0
            return self._lm.advance(states)
        if len(new):
            slots = torch.arange(self._used, self._used + len(new))
            self._scores[slots], self._next_states[slots] = self._lm.advance(new)
            self._slots[new] = slots
            self._used += len(new)
        slots = self._slots[states]
        return self._scores.index_select(0, slots), self._next_states.index_select(0, slots)
