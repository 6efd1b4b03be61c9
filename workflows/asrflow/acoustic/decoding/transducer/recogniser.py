"""An RNNT or TDT model as a `Recogniser`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from asrflow.acoustic.decoding.recogniser import Options, Transcript
from asrflow.acoustic.decoding.search import GREEDY, Hypothesis, Search, Searches
from asrflow.acoustic.decoding.searched import SearchedRecogniser
from asrflow.acoustic.decoding.transducer.greedy import TransducerSearch
from asrflow.acoustic.long_audio.words import Token, words_of_tokens
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.io.rows import SAMPLE_RATE, Audio
from asrflow.text.boost import Phrase
from asrflow.text.subtitles import within

# They take no time, though a model may write one seconds into the pause that follows a word.
_CLOSING_MARKS = {*".,;:?!…。、，？！", "..."}


class TransducerRecogniser(SearchedRecogniser):
    """It changes nothing of the model, which may be one that is training."""

    def __init__(self, model: CtcModel, options: Options | None = None) -> None:
        super().__init__(model, options)
        self._greedy = TransducerSearch(model)

    def searches(self, arpa: Path | None, phrases: Sequence[Phrase]) -> Searches:
        from asrflow.acoustic.decoding.beam import BeamSearches
        from asrflow.acoustic.decoding.transducer.beam import TransducerBeamSearch

        _ = self.model.nemo  # once, and not in each worker that is forked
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
        model, (decoder, joint, *_) = self.model, self.model.transducer
        ids, frames = ids.to(model.device), frames.to(model.device)
        predicted = decoder.predict(ids[None], None, add_sos=True)[0][0, :-1, None]
        projected = joint.project_encoder(frames[:, None]), joint.project_prednet(predicted)
        scores = joint.joint_after_projection(*projected)[:, 0, 0, : model.blank + 1]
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
