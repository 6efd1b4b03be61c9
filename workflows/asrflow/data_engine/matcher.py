"""Audio as costs and text as tokens, in the terms of one CTC model."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from asrflow.data_engine.forced import HIGHEST_COST, Costs, SpeltWord
from asrflow.io.rows import Audio
from asrflow.text.scripts import is_unspaced

if TYPE_CHECKING:
    from asrflow.acoustic.model.ctc import CtcModel


class Matcher:
    def __init__(self, model: "CtcModel") -> None:
        self.model = model
        self.letters = [letters_of(model.text([each])) for each in range(model.blank)] + [""]
        """By id. A word mark has none."""
        self._words_of = cache(self._spelt)
        self._space = [model.pieces.index(" ")] if " " in model.pieces else []
        # A model may write capitals and punctuation, which a normalised text has lost.
        ids = {piece: number for number, piece in enumerate(model.pieces)}
        plain = (
            model.blank if _is_punctuation(piece) else ids.get(piece.lower(), number)
            for number, piece in enumerate(model.pieces)
        )
        self._stand_ins = [(own, other) for own, other in enumerate(plain) if own != other]

    def costs(self, clips: Sequence[Audio]) -> list[Costs]:
        found = []
        for log_probs in map(np.asarray, self.model.log_probs(clips)):
            costs = np.minimum(log_probs.max(1, keepdims=True) - log_probs, HIGHEST_COST)
            for own, plain in self._stand_ins:
                costs[:, plain] = np.minimum(costs[:, plain], costs[:, own])
            found.append(costs.astype(np.float16))
        return found

    def hypothesis(self, best_labels: Sequence[int]) -> str:
        ids = [label for label, _ in groupby(best_labels) if label != self.model.blank]
        return " ".join(self.model.text(ids).split())

    def words(self, text: str) -> list[SpeltWord]:
        return [word for written in text.split() for word in self._words_of(written)]

    def _spelt(self, written: str) -> list[SpeltWord]:
        if is_unspaced(None, written):
            parts = enumerate(self._by_token(written))
            return [SpeltWord(text, ids, is_joined=number > 0) for number, (text, ids) in parts]
        bare = "".join(char for char in written if not _is_punctuation(char)).lower()
        ids = next(filter(None, map(self.model.spell, (written, bare, bare.upper()))), None)
        return [SpeltWord(written, ids and ids + self._space)]

    def _by_token(self, written: str) -> Iterator[tuple[str, list[int] | None]]:
        """In a script without spaces, a row may end after any token."""
        for is_known, chars in groupby(written, lambda char: bool(self.model.spell(char))):
            run = "".join(chars)
            ids = self.model.spell(run) if is_known else None
            tokens = [(text, [i]) for i in ids or () if (text := self.model.text([i]).strip())]
            yield from tokens if "".join(text for text, _ in tokens) == run else [(run, ids)]


def text_of(words: Sequence[SpeltWord]) -> str:
    return "".join(word.text if word.is_joined else f" {word.text}" for word in words).strip()


def letters_of(text: str) -> str:
    return "".join(char for char in text.lower() if unicodedata.category(char)[0] in "LMN")


def _is_punctuation(piece: str) -> bool:
    marks = piece.lstrip("▁")
    return bool(marks) and all(unicodedata.category(m)[0] == "P" and m != "'" for m in marks)
