"""NeMo's batched decoders, without CUDA graphs: greedy, or a beam with an n-gram and boosting."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from nemo.collections.asr.parts.submodules import rnnt_malsd_batched_computer as rnnt
from nemo.collections.asr.parts.submodules import tdt_malsd_batched_computer as tdt
from nemo.collections.asr.parts.submodules.ngram_lm import NGramGPULanguageModel
from nemo.collections.asr.parts.submodules.transducer_decoding import (
    GreedyBatchedRNNTLabelLoopingComputer,
    GreedyBatchedTDTLabelLoopingComputer,
)
from nemo.collections.asr.parts.utils.rnnt_utils import batched_hyps_to_hypotheses
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrflow.acoustic.decoding.search import Hypothesis, Search
from asrflow.acoustic.model.model import AcousticModel

# NeMo multiplies the insertion bonus by the LM's weight too.
_LEAST_WEIGHT = 1e-6
_MOST_TOKENS_IN_A_FRAME = 10


@dataclass(frozen=True, eq=False)
class TransducerSearch(Search):
    """Greedy, whichever decoding the model was saved with."""

    model: AcousticModel

    @torch.inference_mode()
    def best(self, log_probs: Sequence[Tensor]) -> list[Hypothesis]:
        device = self.model.device
        lengths = torch.tensor([*map(len, log_probs)], device=device)
        found = self._decode(pad_sequence([*log_probs], batch_first=True).to(device), lengths)
        paths = []
        for each in found:
            ids, frames = torch.as_tensor(each.y_sequence), torch.as_tensor(each.timestamp)
            durations = torch.as_tensor(each.token_duration) if self.durations else ids * 0
            paths.append(Hypothesis(torch.stack([ids, frames, durations], 1).long()))
        return paths

    def _decode(self, encoded: Tensor, lengths: Tensor) -> Iterable[Any]:
        if self.durations:
            decode = GreedyBatchedTDTLabelLoopingComputer(**self._parts, include_duration=True)
        else:
            decode = GreedyBatchedRNNTLabelLoopingComputer(**self._parts)
        return batched_hyps_to_hypotheses(decode(encoded, lengths)[0])

    @property
    def durations(self) -> list[int]:
        return list(self.model.nemo.decoding.durations or ())

    @property
    def max_symbols(self) -> int:
        own = self.model.nemo.decoding.cfg.get("greedy", {}).get("max_symbols")
        return own or _MOST_TOKENS_IN_A_FRAME

    @property
    def _parts(self) -> dict[str, Any]:
        """The arguments that all of NeMo's decoders take."""
        nemo = self.model.nemo
        return {
            "decoder": nemo.decoder,
            "joint": nemo.joint,
            "blank_index": self.model.blank,
            "max_symbols_per_step": self.max_symbols,
            "allow_cuda_graphs": False,
        } | ({"durations": self.durations} if self.durations else {})


@dataclass(frozen=True, eq=False)
class TransducerBeamSearch(TransducerSearch):
    scorers: Sequence[tuple[NGramGPULanguageModel, float]]
    """NeMo's fusion models, each with its weight."""
    insertion_bonus: float
    beam_size: int
    device: torch.device

    def _decode(self, encoded: Tensor, lengths: Tensor) -> Iterable[Any]:
        scorers = [scorer for scorer, _ in self.scorers]
        weights = [max(weight, _LEAST_WEIGHT) for _, weight in self.scorers]
        if self.insertion_bonus:
            scorers[0] = _Raised(scorers[0], self.insertion_bonus / weights[0])
        kind = rnnt.ModifiedALSDBatchedRNNTComputer
        if self.durations:
            kind = tdt.ModifiedALSDBatchedTDTComputer
        search = kind(
            **self._parts,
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
        return hypotheses.to_hyps_list(score_norm=False)


class _Raised:
    """A fusion model that adds a bonus to each token's score."""

    def __init__(self, lm: NGramGPULanguageModel, bonus: float) -> None:
        self._lm, self._bonus = lm, bonus

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lm, name)

    def advance(self, states: Tensor) -> tuple[Tensor, Tensor]:
        scores, next_states = self._lm.advance(states)
        return scores.add_(self._bonus), next_states
