"""The words of a CTC path or a transducer's tokens, with their times and confidence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import torch

from asrflow.acoustic.decoding.search import Hypothesis
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.text.scripts import is_unspaced
from asrflow.text.subtitles import Word


@dataclass(slots=True)
class Token:
    id: int
    first_frame: int
    end_frame: int
    probability: float


def timed_words(
    model: CtcModel, start: float, found: Hypothesis, probabilities: torch.Tensor
) -> list[Word]:
    """With the probability of each frame's label, for audio that begins at `start` seconds."""
    if found.words is None:
        return words_of_tokens(model, start, _tokens(found.path, probabilities, model.blank))
    return [
        _word(model, start, text, at, _tokens(found.path[at], probabilities[at], model.blank))
        for text, at in found.words
    ]


def words_of_tokens(model: CtcModel, start: float, tokens: Iterable[Token]) -> list[Word]:
    words = []
    for group in _group_into_words(model, tokens):
        if text := model.text([token.id for token in group]).strip():
            frames = slice(group[0].first_frame, group[-1].end_frame)
            words.append(_word(model, start, text, frames, group))
    return words


def _word(model: CtcModel, start: float, text: str, at: slice, tokens: Iterable[Token]) -> Word:
    first, end = (round(start + frame * model.frame_seconds, 3) for frame in (at.start, at.stop))
    return Word(text, first, end, round(min(token.probability for token in tokens), 4))


def _tokens(path: torch.Tensor, probabilities: torch.Tensor, blank: int) -> Iterator[Token]:
    frame, values = 0, probabilities.tolist()
    for label, repeats in groupby(path.tolist()):
        end = frame + len(list(repeats))
        if label != blank:
            yield Token(label, frame, end, max(values[frame:end]))
        frame = end


def _group_into_words(model: CtcModel, tokens: Iterable[Token]) -> Iterator[list[Token]]:
    """The model's own spelling says where a word ends, whatever its tokenizer.

    In a script without spaces each token is a word.
    """
    word: list[Token] = []
    spaced: list[Token] = []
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
