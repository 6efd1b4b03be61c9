"""The words for a number, from CLDR's rules (unicode-rbnf) or from num2words."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import cache, cached_property, lru_cache

from babel import Locale, UnknownLocaleError
from babel.numbers import get_decimal_symbol
from num2words import CONVERTER_CLASSES, num2words
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from asrflow.text.scripts import base_language, is_unspaced

LONGEST_NUMBER = 15
# Where both libraries know a language, num2words spells it: CLDR's rules are faulty in more of
# them, and users' models have learnt its words. In these it is num2words that errs.
_CLDR_IS_BETTER = {"de", "es", "fr_BE", "fr_CH", "sr_Cyrl", "tr"}
# CLDR's rules give these wrong words, or the same words for different numbers.
_CLDR_IS_WRONG = {"ak", "bs", "ff", "lo", "zu"}
_MISSPELT = {
    "da": [("(?<!halv)treds", "tres")],
    "hu": [("két$", "kettő")],
    "it": [("dicotto", "diciotto"), (r"\Btre$", "tré")],
    "sv": [("förtio", "fyrtio"), ("ttt", "tt")],
}
# The numbers for which the library drops a digit, is ambiguous or never returns.
_GOES_WRONG: dict[str, Callable[[int], bool]] = {
    "am": lambda number: number >= 10**6,
    "az": lambda number: number // 1000 % 10 == 1 and number // 1000 % 1000 > 1,
    "cy": lambda number: number >= 10**9,
    "ga": lambda number: number >= 10**4,
    "ro": lambda number: number >= 10**12,
    "tet": lambda number: number >= 10**5,
}
# Up to so many decimals are read as one number: "3,14" is "three comma fourteen".
_DECIMALS_AS_NUMBER = {
    **dict.fromkeys(("az", "be", "cs", "kz", "lt", "lv", "pl", "sk", "sr", "uk"), 11),
    **dict.fromkeys(("hu", "it", "kk", "ky", "tr", "vi"), 3),
}
# The decimals that num2words rightly reads as "three and fourteen hundredths".
_DECIMALS_AS_FRACTION = {"fa": r"[1-9]{1,3}", "hu": r"\d{0,2}[1-9]", "ru": r"\d{1,6}"}
# The word for the decimal mark, where the libraries' sample gives none or a wrong one.
_POINTS = {"ca": "coma", "kk": "бүтін", "ky": "бүтүн", "mt": "punt"}
_YEARS_IN_HUNDREDS = {"de", "en"}
_LIBRARY_ERRORS = (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError)


class CannotSpellError(Exception):
    """No reading is known, or several are possible. The token stays as written."""


@cache
def number_words(language: str) -> "NumberWords | None":
    """None for a language that neither library spells."""
    locale, base = _locale(language), base_language(language)
    names = [base]
    if locale:
        base = "no" if locale.language == "nb" else locale.language
        names = [f"{base}_{locale.script}", f"{base}_{locale.territory}", base]
    known = set(RbnfEngine.get_supported_languages()) - _CLDR_IS_WRONG
    cldr_name = next((name for name in names if name in known), None)
    num2words_name = next((name for name in names if name in CONVERTER_CLASSES), None)
    if not (cldr_name or num2words_name):
        return None
    rules = RbnfEngine.for_language(cldr_name) if cldr_name else None
    prefers_cldr = not num2words_name or not _CLDR_IS_BETTER.isdisjoint(names)
    return NumberWords(base, locale, rules, num2words_name, prefers_cldr)


def _locale(language: str) -> Locale | None:
    for name in (language.replace("-", "_"), base_language(language)):
        with suppress(UnknownLocaleError, ValueError):
            return Locale.parse(name)
    return None


class NumberWords:
    """Each method gives words, or raises `CannotSpellError`."""

    def __init__(
        self,
        language: str,
        locale: Locale | None,
        rules: RbnfEngine | None,
        num2words_name: str | None,
        prefers_cldr: bool,
    ) -> None:
        self.language, self.locale = language, locale
        self.gap = "" if is_unspaced(language, "") else " "
        self._rules, self._num2words_name, self._prefers_cldr = rules, num2words_name, prefers_cldr
        self.liang = "兩" if locale and locale.script == "Hant" else "两"
        """Chinese for two of something."""
        self.cardinal = lru_cache(maxsize=10_000)(self._cardinal)

    def _cardinal(self, number: int) -> str:
        if self.language in _GOES_WRONG and _GOES_WRONG[self.language](number):
            raise CannotSpellError
        if self.language in ("yue", "zh"):  # Their counting form has 〇 for 零.
            words = self.cldr(number, "spellout-cardinal")
            return re.sub("(?<![十百千零])二(?=[千万萬亿億])", self.liang, words)
        if self._prefers_cldr:
            return self.cldr(number, "spellout-numbering")
        words = self._num2words(number)
        for wrong, right in _MISSPELT.get(self.language, ()):
            words = re.sub(wrong, right, words)
        return words

    def one_by_one(self, digits: str) -> str:
        return self.gap.join(self.cardinal(int(digit)) for digit in digits)

    def integer(self, digits: str) -> str:
        """Codes, which begin with a zero or are very long, are read digit by digit."""
        if digits[0] == "0" or len(digits) > LONGEST_NUMBER:
            return self.one_by_one(digits)
        return self.cardinal(int(digits))

    def year_or_integer(self, digits: str) -> str:
        if self.language in _YEARS_IN_HUNDREDS and re.fullmatch(r"1[1-9]\d\d", digits):
            return self._num2words(int(digits), "year")
        return self.integer(digits)

    def ordinal(self, number: int, is_feminine: bool = False) -> str:
        if is_feminine:
            return self.cldr(number, "spellout-ordinal-feminine")
        return self._num2words(number, "ordinal")

    def decimal(self, whole: str, decimals: str) -> str:
        as_fraction = _DECIMALS_AS_FRACTION.get(self.language)
        if as_fraction and re.fullmatch(as_fraction, decimals) and 0 < len(whole) <= 6:
            return self._num2words(Decimal(f"{whole}.{decimals}"))
        number = decimals.lstrip("0")
        if number and len(decimals) <= _DECIMALS_AS_NUMBER.get(self.language, 0):
            parts = [self.one_by_one(decimals.removesuffix(number)), self.integer(number)]
        else:
            parts = [self.one_by_one(decimals)]
        parts = [whole and self.integer(whole), self._point, *parts]
        return self.gap.join(filter(None, parts))

    def negative(self, words: str) -> str:
        before, after = self._around_negatives
        return f"{before}{words}{after}"

    @cached_property
    def _point(self) -> str:
        """Taken from one sample, since both libraries lose digits of other decimals."""
        if self.language in _POINTS:
            return _POINTS[self.language]
        if self.language == "es" and get_decimal_symbol(self.locale) == ".":
            return "punto"  # CLDR has a word for each mark, and unicode-rbnf keeps only "coma".
        cldr = self._cldr_in_any_form
        for spell in (cldr,) if self._prefers_cldr else (self._num2words, cldr):
            with suppress(CannotSpellError):
                shape = rf"{spell(7)}\s*(\w.*?)\s*{spell(8)}"
                if found := re.fullmatch(shape, spell(Decimal("7.8"))):
                    return found[1]
        raise CannotSpellError

    @cached_property
    def _around_negatives(self) -> tuple[str, str]:
        for spell in (self._cldr_in_any_form, self._num2words):
            with suppress(CannotSpellError):
                before, seven, after = spell(-7).partition(spell(7))
                if seven and re.search(r"\w", before + after):
                    return before, after
        raise CannotSpellError

    def _cldr_in_any_form(self, number: int | Decimal) -> str:
        for name in sorted(self._rules.rulesets, key=len) if self._rules else ():
            if FormatPurpose.from_ruleset_name(name) is FormatPurpose.CARDINAL:
                with suppress(CannotSpellError):
                    return self.cldr(number, name)
        raise CannotSpellError

    def cldr(self, number: int | Decimal, ruleset: str) -> str:
        if self._rules is None:
            raise CannotSpellError
        try:
            words = self._rules.format_number(number, ruleset_names=[ruleset]).text
        except (RbnfError, *_LIBRARY_ERRORS) as error:
            raise CannotSpellError from error
        return words.replace("\u200b", "")

    def _num2words(self, number: int | Decimal, kind: str = "cardinal") -> str:
        if self._num2words_name is None:
            raise CannotSpellError
        try:
            words: str = num2words(number, lang=self._num2words_name, to=kind)
        except _LIBRARY_ERRORS as error:  # It covers some languages only in part.
            raise CannotSpellError from error
        if not words:
            raise CannotSpellError
        return words.strip()
