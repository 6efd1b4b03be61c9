"""Spelling numbers out with num2words, by the language's own separators."""

import re
from decimal import Decimal

from num2words import CONVERTER_CLASSES, num2words

from asrflow.text.scripts import base_language, is_unspaced

_DECIMAL_POINT_LANGUAGES = {"am", "ar", "bn", "en", "he", "ja", "kn", "ko", "te", "th", "zh"}
_YEARS_IN_HUNDREDS = {"de", "en"}
_ORDINAL_ENDINGS = {"en": "st|nd|rd|th", "es": r"\.?º", "fr": "er|ème|e"}
_LONGEST_NUMBER = 15
_LONGEST_DECIMAL = 12


def number_language(language: str | None) -> str | None:
    """num2words' name for the language, or None where it does not know it."""
    names = ((language or "").replace("-", "_"), base_language(language))
    return next((name for name in names if name in CONVERTER_CLASSES), None)


class NumberSpeller:
    def __init__(self, language: str) -> None:
        self._language = language
        base = base_language(language)
        has_point = base in _DECIMAL_POINT_LANGUAGES
        point, group = (r"\.", ",") if has_point else (",", "[.\u00a0\u202f\u2009]")
        if base == "fr":
            group = "[. \u00a0\u202f\u2009]"
        ordinal = _ORDINAL_ENDINGS.get(base, "(?!)")
        self._pattern = re.compile(
            rf"(?P<whole>[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?!\d)|\d+)"
            rf"(?:{point}(?P<fraction>\d+)|(?P<ordinal>{ordinal})\b)?",
            re.IGNORECASE,
        )
        self._reads_years = base in _YEARS_IN_HUNDREDS
        self._gap = "" if is_unspaced(language, "") else " "

    def __call__(self, text: str) -> str:
        return self._pattern.sub(self._replace, text)

    def _replace(self, match: re.Match[str]) -> str:
        try:
            words = self._spell(match)
        except (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError):
            return match[0]  # num2words covers some languages only in part.
        before = match.string[max(match.start() - 1, 0) : match.start()]
        after = match.string[match.end() : match.end() + 1]
        return self._gap * before.isalnum() + words + self._gap * after.isalnum()

    def _spell(self, match: re.Match[str]) -> str:
        digits, fraction = re.sub(r"\D", "", match["whole"]), match["fraction"] or ""
        is_code = len(digits) > 1 and int(digits[0]) == 0
        if is_code or len(digits + fraction) > (_LONGEST_DECIMAL if fraction else _LONGEST_NUMBER):
            return self._gap.join(self._words(int(digit)) for digit in digits + fraction)
        if fraction:
            return self._words(Decimal(f"{digits}.{fraction}"))
        if match["ordinal"]:
            return self._words(int(digits), "ordinal")
        is_year = self._reads_years and digits == match["whole"] and 1100 <= int(digits) < 2000
        return self._words(int(digits), "year" if is_year else "cardinal")

    def _words(self, number: int | Decimal, kind: str = "cardinal") -> str:
        return num2words(number, lang=self._language, to=kind)
