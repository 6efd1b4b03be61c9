"""NeMo's batched CTC beam search with a subword n-gram."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from nemo.collections.asr.parts.submodules.ctc_batched_beam_decoding import BatchedBeamCTCComputer
from nemo.collections.asr.parts.submodules.ngram_lm import NGramGPULanguageModel

_IMPOSSIBLE = -1e4
_REMEMBERED_SCORES = 2**23


@dataclass(frozen=True, order=True)
class Weights:
    lm_weight: float
    insertion_bonus: float


NO_LM = Weights(0.0, 0.0)


class BeamSearch:
    def __init__(self, arpa: Path, vocab_size: int, beam_size: int, device: torch.device) -> None:
        lm = NGramGPULanguageModel.from_arpa(arpa, vocab_size).to(device)
        self._lm = _RememberingLm(lm) if device.type == "cpu" else lm
        self._blank, self._beam_size, self._device = vocab_size, beam_size, device

    def best_paths(self, log_probs: Sequence[torch.Tensor], weights: Weights) -> list[torch.Tensor]:
        """For each row, the label of each frame. Without weights that is the greedy path."""
        if weights == NO_LM:
            return [row.argmax(-1) for row in log_probs]
        # NeMo lets the frames past a row's length take part in the search, which makes its
        # result depend on the batch. Certain blanks in their place change no hypothesis's score.
        frames = max(map(len, log_probs))
        padded = torch.full((len(log_probs), frames, self._blank + 1), _IMPOSSIBLE)
        padded[:, :, self._blank] = 0
        for index, row in enumerate(log_probs):
            padded[index, : len(row)] = row
        search = BatchedBeamCTCComputer(
            blank_index=self._blank,
            beam_size=self._beam_size,
            fusion_models=[self._lm],
            fusion_models_alpha=[weights.lm_weight],
            beam_beta=weights.insertion_bonus,
            allow_cuda_graphs=False,
        )
        with torch.inference_mode():
            lengths = torch.full((len(log_probs),), frames, device=self._device)
            hypotheses = search(padded.to(self._device), lengths)
            hypotheses.flatten_sort_(score_norm=False)
        paths = hypotheses.transcript_wb[:, 0].cpu()
        return [path[: len(row)] for path, row in zip(paths, log_probs, strict=True)]


class _RememberingLm:
    """On a CPU most of the search's time goes into backing off from the same few states."""

    def __init__(self, lm: Any) -> None:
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
