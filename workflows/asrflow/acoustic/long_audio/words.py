"""The words of a CTC path, with their times and confidence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import torch

from asrflow.acoustic.decoding.search import Hypothesis
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.text.scripts import is_unspaced
from asrflow.text.subtitles import Word


@dataclass(slots=True)
class _Token:
    id: int
    first_frame: int
    end_frame: int
    probability: float


def timed_words(
    model: CtcModel, start: float, found: Hypothesis, probabilities: torch.Tensor
) -> list[Word]:
    """With the probability of each frame's label, for audio that begins at `start` seconds."""

    def word(text: str, first: int, end: int, tokens: Iterable[_Token]) -> Word:
        times = (round(start + frame * model.frame_seconds, 3) for frame in (first, end))
        return Word(text, next(times), next(times), round(min(t.probability for t in tokens), 4))

    if found.words is not None:
        return [
            word(text, at.start, at.stop, _tokens(found.path[at], probabilities[at], model.blank))
            for text, at in found.words
        ]
    return [
        word(text, group[0].first_frame, group[-1].end_frame, group)
        for group in _group_into_words(model, _tokens(found.path, probabilities, model.blank))
        if (text := model.text([token.id for token in group]).strip())
    ]


def _tokens(path: torch.Tensor, probabilities: torch.Tensor, blank: int) -> Iterator[_Token]:
    frame, values = 0, probabilities.tolist()
    for label, repeats in groupby(path.tolist()):
        end = frame + len(list(repeats))
        if label != blank:
            yield _Token(label, frame, end, max(values[frame:end]))
        frame = end


def _group_into_words(model: CtcModel, tokens: Iterable[_Token]) -> Iterator[list[_Token]]:
    """The model's own spelling says where a word ends, whatever its tokenizer.

    In a script without spaces each token is a word.
    """
    word: list[_Token] = []
    spaced: list[_Token] = []
    for token in tokens:
        spelling = model.text([token.id]).strip()
        if not spelling:
            spaced.append(token)
            continue
        if word:
            joined = model.text([other.id for other in (word[-1], *spaced, token)])
            if len(joined.split()) > 1 or is_unspaced(None, spelling):
                yield word
                word = []
        word.append(token)
        spaced = []
    if word:
        yield word
