"""Finding numbers in a text, with their signs and units, and putting words in their place."""

from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial

import regex
from babel.numbers import get_currency_name
from babel.units import format_unit

from asrflow.text.numbers.context import depends_on_context
from asrflow.text.numbers.idioms import idioms_of
from asrflow.text.numbers.notation import Notation, Numeral
from asrflow.text.numbers.phrases import DOTTED_ORDINALS, PHRASES, Currency, Phrases
from asrflow.text.numbers.words import LONGEST_NUMBER, CannotSpellError, NumberWords, number_words

_UNITS = {
    **dict.fromkeys("%％٪", "concentr-percent"),
    **dict.fromkeys(("°C", "℃"), "temperature-celsius"),
    **dict.fromkeys(("°F", "℉"), "temperature-fahrenheit"),
    "‰": "concentr-permille",
    "°": "angle-degree",
}
_MINUS = r"(?:[−－]|(?<![^\s(\[=:/\"“„«\p{Han}\p{Hiragana}])[-–])"
# Groups of three that follow a dialling code belong to a telephone number.
_SPACED = r"(?<!(?:\b0|\+)\d{1,5}(?:\s\d{1,4}){0,4}\s)[1-9]\d{0,2}(?:\s\d{3}(?!\d))++"
_NUMBER = rf"(?:{_SPACED}|\d++)(?:[.,:/⁄^٫٬]\d++|['’]\d{{3}}(?!\d))*+"
_SCALE_WORDS = r"thousand|lakhs?|crores?|(?:[mb]|tr)ill?i?(?:[oó]n|ard)\p{L}{0,2}"
_OTHER_DIGITS = regex.compile(r"[^\D0-9]")
_AFTER_VERSION = regex.compile(r"(?i)(?<=\b(?:v|vers(?:i[oó]ne?|ie|ão)\s?))")


@cache
def number_speller(language: str) -> "NumberSpeller | None":
    words = number_words(language)
    return NumberSpeller(words) if words else None


class NumberSpeller:
    """Spells a token whole or leaves it whole, so that no part of a number is lost."""

    def __init__(self, words: NumberWords) -> None:
        self._words, self._notation = words, Notation(words.locale)
        self._phrases = phrases = PHRASES.get(words.language, Phrases())
        self._depends_on_context = depends_on_context(words).match
        bare_decimals = r"|(?<![^\s(\p{Sc}−-])\.\d++(?![.,]\d)" * (self._notation.point == ".")
        token = regex.compile(
            rf"(?P<minus>{_MINUS})?"
            rf"(?:(?P<sign>\p{{Sc}}|(?<!\w)[%٪](?=\d))\s?(?P<minus>[-−])?)?"
            rf"(?P<number>{_NUMBER}{bare_decimals})"
            # "10 -15" may be a range or two numbers.
            rf"(?:(?:(?P<dash>[-‐‑–])|(?P<unknown>\s[-–]))(?P=sign)?(?P<number>{_NUMBER}))*+"
            rf"(?:(?P<unknown>\p{{No}}|(?:{phrases.inflections})(?!\w){self._dotted_ordinal()})"
            rf"|(?i:(?P<ordinal>{phrases.ordinal_endings})"
            rf"|(?P<feminine>{phrases.feminine_endings}))(?!\w)"
            rf"|(?(sign)(?:\s(?P<scale>(?i:{_SCALE_WORDS}))\b|(?P<scale>[A-Za-z]++))"
            r"|\s?(?P<unit>°\s?[CF](?![A-Za-z])|[%％٪‰°℃℉]|\p{Sc}(?!\d))))?"
        )
        self._rules: list[tuple[regex.Pattern[str], Callable[[regex.Match[str]], str]]] = [
            (pattern, partial(read, words)) for pattern, read in idioms_of(words.language)
        ]
        self._rules.append((token, self._token))

    def __call__(self, text: str) -> str:
        for pattern, read in self._rules:
            text = pattern.sub(partial(self._replace, read), text)
        return text

    def _dotted_ordinal(self) -> str:
        """A full stop that ends no sentence, as a month or a small letter follows."""
        if self._words.language not in DOTTED_ORDINALS or not self._words.locale:
            return ""
        months = "|".join(self._words.locale.months["format"]["wide"].values())
        return rf"|(?<!\d{{4}})\.(?=\s(?:\p{{Ll}}|(?:{months}|Jahrhunderts?)\b))"

    def _replace(self, read: Callable[[regex.Match[str]], str], found: regex.Match[str]) -> str:
        try:
            words = read(found)
        except CannotSpellError:
            return found[0]
        before = found.string[max(found.start() - 1, 0) : found.start()]
        after = found.string[found.end() : found.end() + 1]
        gap = self._words.gap
        return gap * (before.isalnum() or before == ".") + words + gap * after.isalnum()

    def _token(self, found: regex.Match[str]) -> str:
        numbers = [_OTHER_DIGITS.sub(_as_ascii, number) for number in found.captures("number")]
        if found["unknown"] or len(numbers) > 2:
            raise CannotSpellError
        sign = "".join((found["sign"] or found["unit"] or "").split())
        lead = self._range_start(numbers, found["dash"], sign) if found["dash"] else ""

        def signed(words: str) -> str:
            return self._words.negative(lead + words) if found["minus"] else lead + words

        if found["ordinal"] or found["feminine"]:
            return signed(self._ordinal(numbers[-1], bool(found["feminine"])))
        if any(self._depends_on_context(found.string, at) for at in found.starts("number")):
            raise CannotSpellError
        if not sign:
            is_version = bool(_AFTER_VERSION.match(found.string, found.start()))
            return signed(self._bare(numbers[-1], is_version, may_be_year=not found["minus"]))
        if not (numeral := self._notation.parse(numbers[-1])):
            raise CannotSpellError
        if sign in _UNITS:
            return self._measure(numeral, sign, signed) + self._scale(found["scale"])
        if currency := self._phrases.currencies.get(sign) or self._euro(numeral, sign):
            return signed(self._money(numeral, currency, found["scale"]))
        if found["sign"]:  # It is written before the number, and said after it.
            raise CannotSpellError
        return f"{signed(self._amount(numeral))} {sign}"

    def _range_start(self, numbers: list[str], dash: str, sign: str) -> str:
        """The words up to the second of two numbers that a dash joins."""
        first, second = map(self._notation.parse, numbers)
        gap, between = self._words.gap, self._phrases.range_word
        if regex.fullmatch(r"\d{3}-(?!\d\d00)\d{4}", dash.join(numbers)) and not sign:
            raise CannotSpellError  # A telephone number, as likely as not.
        words = self._bare(numbers[0], may_be_year=not sign)
        if first and second:
            is_code = regex.match(r"0\d", first.whole) or regex.match(r"0\d", second.whole)
            if is_code or not (sign or dash == "–" or _value(first) < _value(second)):
                between = ""
            if not between:
                self._must_not_run_together(first.whole, second.whole)
        return gap.join(filter(None, (words, between))) + gap

    def _must_not_run_together(self, first: str, second: str) -> None:
        """Side by side, 20 and 5 would read as 25, and 2 and 100 as 200."""
        if not self._words.gap or len(first + second) > LONGEST_NUMBER:
            raise CannotSpellError
        a, b = int(first or 0), int(second or 0)
        both = _letters(self._words.cardinal(a) + self._words.cardinal(b))
        if both in (_letters(self._words.cardinal(one)) for one in (a + b, a * b)):
            raise CannotSpellError

    def _ordinal(self, written: str, is_feminine: bool) -> str:
        numeral = self._notation.parse(written)
        if not numeral or numeral.decimals or len(numeral.whole) > LONGEST_NUMBER:
            raise CannotSpellError
        return self._words.ordinal(int(numeral.whole), is_feminine)

    def _bare(self, written: str, is_version: bool = False, may_be_year: bool = True) -> str:
        words, dot = self._words, self._phrases.dot_word
        is_dotted = bool(dot and regex.fullmatch(r"\d{1,3}(?:\.\d{1,3})+", written))
        numeral = None if is_version and is_dotted else self._notation.parse(written)
        if numeral:
            is_plain = may_be_year and not numeral.is_grouped and not numeral.decimals
            return words.year_or_integer(numeral.whole) if is_plain else self._amount(numeral)
        if is_dotted and (is_version or self._notation.point == "."):
            return f" {dot} ".join(map(words.integer, written.split(".")))
        is_time = regex.fullmatch(r"(?:1?\d|2[0-4]):[1-5]\d", written)
        is_list = self._notation.groups_by_comma and regex.fullmatch(
            r"\d\d?(?:,\d\d?){2,}", written
        )
        if words.gap and (is_time or is_list):
            return regex.sub(r"\d+", lambda digits: words.integer(digits[0]), written)
        raise CannotSpellError

    def _amount(self, numeral: Numeral) -> str:
        if not numeral.decimals:
            return self._words.integer(numeral.whole)
        return self._words.decimal(numeral.whole, numeral.decimals)

    def _before_noun(self, numeral: Numeral) -> str:
        words = self._amount(numeral)
        for pattern, replacement in () if numeral.decimals else self._phrases.before_noun:
            words = regex.sub(pattern, replacement, words)
        return words

    def _measure(self, numeral: Numeral, sign: str, signed: Callable[[str], str]) -> str:
        """In the word order and the plural form that CLDR gives the unit."""
        unit, locale = _UNITS[sign], self._words.locale
        is_noun = not unit.startswith("concentr") or self._words.language == "de"
        words = signed(self._before_noun(numeral) if is_noun else self._amount(numeral))
        if unit == "concentr-percent" and self._phrases.percent:
            return self._phrases.percent.format(words)
        phrase = format_unit(_value(numeral), unit, format="0", locale=locale) if locale else ""
        phrase, places = regex.subn(r"\d+", words, self._words.gap.join(phrase.split()))
        if not places or regex.search(r"[%٪‰°]", phrase):
            return f"{words}{sign}"
        return phrase

    def _money(self, numeral: Numeral, currency: Currency, scale: str | None) -> str:
        if scale:
            return f"{self._amount(numeral)}{self._scale(scale)} {currency.many}"
        parts = [(numeral, currency.one, currency.many)]
        if len(numeral.decimals) == 2 and currency.one_subunit:
            whole, cents = numeral.whole or "0", str(int(numeral.decimals))
            units = (Numeral(whole, "", False), currency.one, currency.many)
            subunits = (Numeral(cents, "", False), currency.one_subunit, currency.many_subunits)
            parts = [units] if cents == "0" else [subunits] if whole == "0" else [units, subunits]
        return self._words.gap.join(
            self._words.gap.join((self._before_noun(amount), one if _is_one(amount) else many))
            for amount, one, many in parts
        )

    def _euro(self, numeral: Numeral, sign: str) -> Currency | None:
        """CLDR's names for other currencies are too formal to be what was said."""
        if sign != "€" or not self._words.locale:
            return None
        name = get_currency_name("EUR", _value(numeral), self._words.locale)
        return None if name == "EUR" else Currency(name, name)

    def _scale(self, written: str | None) -> str:
        if not written:
            return ""
        if len(written) > 2:
            return f" {written}"
        if written.lower() not in self._phrases.scales:
            raise CannotSpellError
        return f" {self._phrases.scales[written.lower()]}"


def _as_ascii(digit: regex.Match[str]) -> str:
    if not digit[0].isdecimal():  # Newer than Python's own tables.
        raise CannotSpellError
    return str(int(digit[0]))


def _value(numeral: Numeral) -> Decimal:
    """Exact enough to order two numbers and to choose a plural form."""
    return Decimal(f"0{numeral.whole[-LONGEST_NUMBER:]}.{numeral.decimals[:6]}")


def _is_one(numeral: Numeral) -> bool:
    return numeral.whole == "1" and not numeral.decimals


def _letters(words: str) -> str:
    return regex.sub(r"\W", "", words)
