"""NeMo's batched beam search for a transducer, with an n-gram and boosting."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from nemo.collections.asr.parts.submodules import rnnt_malsd_batched_computer as rnnt
from nemo.collections.asr.parts.submodules import tdt_malsd_batched_computer as tdt
from nemo.collections.asr.parts.submodules.ngram_lm import NGramGPULanguageModel
from torch import Tensor

from asrflow.acoustic.decoding.transducer.greedy import TransducerSearch

# NeMo multiplies the insertion bonus by the LM's weight too.
_LEAST_WEIGHT = 1e-6


@dataclass(frozen=True, eq=False)
class TransducerBeamSearch(TransducerSearch):
    scorers: Sequence[tuple[NGramGPULanguageModel, float]]
    """NeMo's fusion models, each with its weight."""
    insertion_bonus: float
    beam_size: int
    device: torch.device

    def _decode(self, encoded: Tensor, lengths: Tensor) -> list[Tensor]:
        nemo, durations = self.model.nemo, self.model.transducer.durations
        scorers = [scorer for scorer, _ in self.scorers]
        weights = [max(weight, _LEAST_WEIGHT) for _, weight in self.scorers]
        if self.insertion_bonus:
            scorers[0] = _Raised(scorers[0], self.insertion_bonus / weights[0])
        kind = rnnt.ModifiedALSDBatchedRNNTComputer
        if durations:
            kind = tdt.ModifiedALSDBatchedTDTComputer
        search = kind(
            decoder=nemo.decoder,
            joint=nemo.joint,
            blank_index=self.model.blank,
            max_symbols_per_step=self.model.transducer.max_symbols,
            allow_cuda_graphs=False,
            **({"durations": durations} if durations else {}),
            beam_size=self.beam_size,
            fusion_models=scorers,
            fusion_models_alpha=weights,
            # The blank is weighed as the tokens are, or the LM would favour saying nothing.
            blank_lm_score_mode="lm_weighted_full",
            # A boosted token need not be among the model's own first choices.
            pruning_mode="late",
        )
        # Triton launches its kernels on the current GPU, wherever their tensors are.
        with torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext():
            hypotheses, state = search(encoded, lengths)
            # NeMo scores no sentence end, and lets an unfinished phrase keep its bonus.
            for scorer, weight, last in zip(
                scorers, weights, state.fusion_states_list, strict=True
            ):
                hypotheses.scores += weight * scorer.get_final(last).view_as(hypotheses.scores)
        paths = []
        for each in hypotheses.to_hyps_list(score_norm=False):
            ids, frames = torch.as_tensor(each.y_sequence), torch.as_tensor(each.timestamp)
            lasting = torch.as_tensor(each.token_duration) if durations else ids * 0
            paths.append(torch.stack([ids, frames, lasting], 1).long())
        return paths


class _Raised:
    """A fusion model that adds a bonus to each token's score."""

    def __init__(self, lm: NGramGPULanguageModel, bonus: float) -> None:
        self._lm, self._bonus = lm, bonus

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lm, name)

    def advance(self, states: Tensor) -> tuple[Tensor, Tensor]:
        scores, next_states = self._lm.advance(states)
        return scores.add_(self._bonus), next_states
