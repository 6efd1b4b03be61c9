"""Decoding an RNNT or TDT model, through NeMo's batched decoders and without CUDA graphs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from nemo.collections.asr.parts.submodules.transducer_decoding import (
    GreedyBatchedRNNTLabelLoopingComputer,
    GreedyBatchedTDTLabelLoopingComputer,
)
from nemo.collections.asr.parts.utils.rnnt_utils import batched_hyps_to_hypotheses
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrflow.acoustic.decoding.recogniser import Options, Transcript
from asrflow.acoustic.decoding.search import GREEDY, Hypothesis, Search, Searches
from asrflow.acoustic.decoding.searched import SearchedRecogniser
from asrflow.acoustic.long_audio.words import Token, words_of_tokens
from asrflow.acoustic.model.model import AcousticModel
from asrflow.io.rows import SAMPLE_RATE, Audio
from asrflow.text.boost import Phrase
from asrflow.text.subtitles import within

_MOST_TOKENS_IN_A_FRAME = 10
# They take no time, though a model may write one seconds into the pause that follows a word.
_CLOSING_MARKS = {*".,;:?!…。、，？！", "..."}


class TransducerRecogniser(SearchedRecogniser):
    """It changes nothing of the model, which may be one that is training."""

    model: AcousticModel

    def __init__(self, model: AcousticModel, options: Options | None = None) -> None:
        super().__init__(model, options)
        self._greedy = TransducerSearch(model)

    def searches(self, arpa: Path | None, phrases: Sequence[Phrase]) -> Searches:
        from asrflow.acoustic.decoding.beam import BeamSearches
        from asrflow.acoustic.decoding.transducer_beam import TransducerBeamSearch

        return BeamSearches(self.model, arpa, phrases, partial(TransducerBeamSearch, self.model))

    def _outputs(self, clips: Sequence[Audio]) -> list[Tensor]:
        return self.model.encoded(clips)

    def _best(self, searches: Sequence[Search], outputs: Sequence[Tensor]) -> list[Hypothesis]:
        return (self._greedy if searches[0] is GREEDY else searches[0]).best(outputs)

    def _text(self, found: Hypothesis, search: Search) -> str:
        return " ".join(self.model.text(found.path[:, 0].tolist()).split())

    def _transcript(
        self, clip: Audio, output: Tensor, found: Hypothesis, search: Search
    ) -> Transcript:
        model, seconds = self.model, len(clip) / SAMPLE_RATE
        if not len(found.path):
            return Transcript("", [], seconds)
        probabilities = self._probabilities(output[found.path[:, 1]], found.path[:, 0])
        tokens = _timed(found.path.tolist(), probabilities.tolist(), model.pieces)
        words = within(words_of_tokens(model, 0.0, tokens), seconds)
        confidence = round(float(probabilities.log().mean().exp()), 3)
        return Transcript(self._text(found, search), words, seconds, confidence)

    @torch.no_grad()
    def _probabilities(self, frames: Tensor, ids: Tensor) -> Tensor:
        """The model's own, whatever the search, of each token at the frame that it came from."""
        model, joint = self.model, self.model.nemo.joint
        ids, frames = ids.to(model.device), frames.to(model.device)
        predicted = model.nemo.decoder.predict(ids[None], add_sos=True)[0][0, :-1]
        scores = joint.joint(frames[:, None], predicted[:, None])[:, 0, 0, : model.blank + 1]
        return scores.float().softmax(-1).gather(1, ids[:, None])[:, 0].cpu()


def _timed(path: list[list[int]], probabilities: list[float], pieces: list[str]) -> list[Token]:
    """A token lasts until the next at most. An RNNT's, which has no duration, lasts a frame."""
    tokens: list[Token] = []
    for (id_, first, frames), probability in zip(path, probabilities, strict=True):
        end = first + max(frames, 1)
        if tokens and pieces[id_] in _CLOSING_MARKS:
            first = end = tokens[-1].end_frame
        elif tokens:
            tokens[-1].end_frame = min(tokens[-1].end_frame, first)
        tokens.append(Token(id_, first, end, probability))
    return tokens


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
