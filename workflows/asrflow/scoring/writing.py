"""A model's text, written as its reference is, so that only wrong words count against it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import regex

from asrflow.io.rows import Row
from asrflow.scoring.errors import count_row
from asrflow.text.normalise import Normaliser
from asrflow.text.punctuation import without_marks
from asrflow.text.scripts import is_unspaced
from asrflow.text.settings import TextSettings

# SentencePiece writes ⁇ for an unknown piece, which is an error and no punctuation.
_MORE_THAN_WORDS = regex.compile(r"[[\p{Lu}\p{N}\p{P}\p{S}]--['⁇]]", regex.V1)
_DIGIT = regex.compile(r"\d")


class Rewriter:
    def __init__(
        self, settings: TextSettings, has_learnt: bool, own_texts: Mapping[str, Any] | None = None
    ) -> None:
        """`has_learnt` is for a model that was trained under these settings.

        `own_texts` has, by the name of a source, those in which it differs.
        """
        self._usual = _Writing(settings, has_learnt)
        self._by_source = {
            name: _Writing(settings.overridden(own), has_learnt)
            for name, own in (own_texts or {}).items()
            if own
        }

    def __call__(self, rows: Sequence[Row], texts: Sequence[str]) -> list[str]:
        return [
            self._by_source.get(row.fields.get("source", ""), self._usual).rewrite(row.text, text)
            for row, text in zip(rows, texts, strict=True)
        ]


class _Writing:
    """Capitals, sentence marks and digits stay only in a row whose reference has some."""

    def __init__(self, settings: TextSettings, has_learnt: bool) -> None:
        self._language, self._has_learnt = settings.language, has_learnt
        # A user's rule may match its own result.
        learnt = settings.model_copy(update={"replacements": [], "regex_replacements": []})
        self._normalise = Normaliser(learnt if has_learnt else settings)
        others = without_marks(settings.keep_characters)
        unmarked = {"remove_punctuation": True, "keep_characters": others}
        self._folds = (
            Normaliser(learnt.model_copy(update={"lower_case": True})),
            Normaliser(learnt.model_copy(update=unmarked)),
        )

    def rewrite(self, reference: str, text: str) -> str:
        if self._has_learnt and not _MORE_THAN_WORDS.search(text) and not reference.isupper():
            return text
        if _DIGIT.search(reference) or not _DIGIT.search(text):
            return self._fold(reference, text)
        errors = attrgetter("character_errors" if is_unspaced(None, reference) else "errors")
        readings = (self._fold(reference, each) for each in self._readings(text))
        return min(readings, key=lambda reading: errors(count_row(reference, reading)))

    def _fold(self, reference: str, text: str) -> str:
        text = self._normalise(text)
        for fold in self._folds:
            text = fold(text) if fold(reference) == reference else text
        return text.upper() if reference.isupper() else text

    def _readings(self, text: str) -> Iterator[str]:
        """Digits do not say whether 351 was one number or three, nor in which language."""
        yield text
        for spell in _spellers(self._language):
            yield from map(spell, (text, _DIGIT.sub(r" \g<0> ", text)))


@cache
def _spellers(language: str | None) -> list[Callable[[str], str]]:
    from num2words import CONVERTER_CLASSES
    from unicode_rbnf import RbnfEngine

    from asrflow.text.numbers.speller import number_speller

    known = sorted({*CONVERTER_CLASSES, *RbnfEngine.get_supported_languages()})
    languages = [language] if language else [name for name in known if name.isalpha()]
    return [*filter(None, map(number_speller, languages))]
