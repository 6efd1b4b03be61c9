"""NeMo's batched CTC beam search with a subword n-gram."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from nemo.collections.asr.parts.submodules.ctc_batched_beam_decoding import BatchedBeamCTCComputer
from nemo.collections.asr.parts.submodules.ngram_lm import NGramGPULanguageModel

from asrflow.acoustic.decoding.search import GREEDY, Search
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.settings import NO_LM, LmWeights

_IMPOSSIBLE = -1e4
_REMEMBERED_SCORES = 2**23


class Searches:
    """The searches that one model can be decoded with. The n-gram is loaded once for all."""

    def __init__(self, model: AcousticModel, beam_size: int, arpa: Path | None) -> None:
        self._beam_size, self._device = beam_size, model.device
        self._lm = load_ngram(arpa, model.blank, model.device) if arpa else None

    def choose(self, weights: LmWeights) -> Search:
        """A beam search if anything adds to the model's own scores; otherwise the greedy path."""
        scorers = [] if weights == NO_LM else [(self._lm, weights.lm_weight)]
        if not scorers:
            return GREEDY
        return BeamSearch(scorers, weights.insertion_bonus, self._beam_size, self._device)


def load_ngram(arpa: Path, vocab_size: int, device: torch.device) -> NGramGPULanguageModel:
    lm = NGramGPULanguageModel.from_arpa(arpa, vocab_size).to(device)
    return _RememberingLm(lm) if device.type == "cpu" else lm


@dataclass(frozen=True, eq=False)
class BeamSearch:
    scorers: Sequence[tuple[NGramGPULanguageModel, float]]
    """NeMo's fusion models, each with its weight."""
    insertion_bonus: float
    beam_size: int
    device: torch.device

    def best_paths(self, log_probs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        # NeMo lets the frames past a row's length take part in the search, which makes its
        # result depend on the batch. Certain blanks in their place change no hypothesis's score.
        frames, blank = max(map(len, log_probs)), log_probs[0].shape[-1] - 1
        padded = torch.full((len(log_probs), frames, blank + 1), _IMPOSSIBLE)
        padded[:, :, blank] = 0
        for index, row in enumerate(log_probs):
            padded[index, : len(row)] = row
        search = BatchedBeamCTCComputer(
            blank_index=blank,
            beam_size=self.beam_size,
            fusion_models=[scorer for scorer, _ in self.scorers],
            fusion_models_alpha=[weight for _, weight in self.scorers],
            beam_beta=self.insertion_bonus,
            allow_cuda_graphs=False,
        )
        with torch.inference_mode():
            lengths = torch.full((len(log_probs),), frames, device=self.device)
            hypotheses = search(padded.to(self.device), lengths)
            hypotheses.flatten_sort_(score_norm=False)
        paths = hypotheses.transcript_wb[:, 0].cpu()
        return [path[: len(row)] for path, row in zip(paths, log_probs, strict=True)]

    def tidy(self, text: str) -> str:
        # The insertion bonus makes the search emit spare word marks, which spell double spaces.
        return " ".join(text.split())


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
