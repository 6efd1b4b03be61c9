"""A recording's text, and its words with their times and confidence."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.text.scripts import is_unspaced
from asrflow.text.subtitles import Word


@dataclass(slots=True)
class _Token:
    id: int
    first_frame: int
    end_frame: int
    probability: float


def read_out(
    model: AcousticModel,
    start: float,
    parts: Iterable[torch.Tensor],
    best_path: Callable[[torch.Tensor], torch.Tensor],
) -> tuple[str, list[Word]]:
    """For a stretch that begins at `start`. Only one part of it is held at a time."""
    tokens = _tokens(parts, best_path, model.blank)
    frame_seconds = model.frame_seconds
    words = [
        Word(
            text,
            round(start + group[0].first_frame * frame_seconds, 3),
            round(start + group[-1].end_frame * frame_seconds, 3),
            round(min(token.probability for token in group), 4),
        )
        for group in _group_into_words(model, tokens)
        if (text := model.text([token.id for token in group]).strip())
    ]
    return model.text([token.id for token in tokens]), words


def _tokens(
    parts: Iterable[torch.Tensor], best_path: Callable[[torch.Tensor], torch.Tensor], blank: int
) -> list[_Token]:
    tokens: list[_Token] = []
    frame, previous = 0, blank
    for log_probs in parts:
        path = best_path(log_probs)
        probabilities = log_probs.gather(1, path[:, None])[:, 0].exp()
        for label, probability in zip(path.tolist(), probabilities.tolist(), strict=True):
            if label != blank:
                if label != previous:
                    tokens.append(_Token(label, frame, frame, 0.0))
                tokens[-1].end_frame = frame + 1
                tokens[-1].probability = max(tokens[-1].probability, probability)
            frame, previous = frame + 1, label
    return tokens


def _group_into_words(model: AcousticModel, tokens: Sequence[_Token]) -> Iterator[list[_Token]]:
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
