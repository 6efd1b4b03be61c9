"""Times, fractions, decades and the like, which each language reads in a way of its own.

A rule is a pattern and a function. The rules run before the readings that all languages share.
"""

import math
import unicodedata
from collections.abc import Callable

import regex

from asrflow.text.numbers.context import CHINESE_MEASURES, KOREAN_NATIVE_COUNTERS
from asrflow.text.numbers.words import CannotSpellError, NumberWords

Reader = Callable[[NumberWords, regex.Match[str]], str]

_START = r"(?<![\d$£€]|\d[.,:/]|(?<!\w)[-−])"
_END = r"(?!\d|[.,:/]\d)"
_HOUR, _MINUTE = r"(?P<hour>[01]?\d|2[0-4])", r"(?P<minute>[0-5]\d)"
_DENOMINATORS = {*range(2, 11), 16, 32, 64, 100}
_ENGLISH_SAYINGS = ("24/7", "9/11", "50/50", "20/20")


def _english_time(words: NumberWords, found: regex.Match[str]) -> str:
    hour, minute = int(found["hour"]), int(found["minute"])
    if minute:
        rest = "oh " * (minute < 10) + words.cardinal(minute)
    else:
        rest = "" if found["suffix"] else "o'clock" if 1 <= hour <= 12 else "hundred"
    return f"{words.cardinal(hour)} {rest}".strip()


def _english_fraction(words: NumberWords, found: regex.Match[str]) -> str:
    written = unicodedata.normalize("NFKC", found["fraction"])
    above, below = map(int, regex.split("[/⁄]", written))
    if not (0 < above < below and below in _DENOMINATORS and math.gcd(above, below) == 1):
        raise CannotSpellError  # More likely a date or a score.
    part = {2: "half", 4: "quarter", 100: "hundredth"}.get(below) or words.ordinal(below)
    fraction = f"{words.cardinal(above)} {part}{'s' * (above > 1)}"
    if not found["whole"]:
        return fraction
    return f"{words.integer(found['whole'])} and {'a half' if below == 2 else fraction}"


def _english_saying(words: NumberWords, found: regex.Match[str]) -> str:
    return " ".join(map(words.integer, found[0].split("/")))


def _english_decade(words: NumberWords, found: regex.Match[str]) -> str:
    digits = found["decade"]
    if regex.fullmatch("20[1-9]0", digits):
        year = f"twenty {words.integer(digits[2:])}"
    else:
        year = words.year_or_integer(digits)
    return regex.sub("y$", "ie", year) + "s"


def _german_time(words: NumberWords, found: regex.Match[str]) -> str:
    hour, minute = int(found["hour"]), int(found["minute"] or 0)
    clock = f"{'ein' if hour == 1 else words.cardinal(hour)} Uhr"
    return f"{clock} {words.cardinal(minute)}" if minute else clock


def _german_ordinal(words: NumberWords, found: regex.Match[str]) -> str:
    return words.ordinal(int(found["number"])) + ("n" if found["oblique"] else "")


def _german_compound(words: NumberWords, found: regex.Match[str]) -> str:
    return words.year_or_integer(found["number"]) + found["ending"]


def _french_time(words: NumberWords, found: regex.Match[str]) -> str:
    hour, minute = int(found["hour"]), int(found["minute"] or 0)
    clock = f"{words.cardinal(hour)} heure{'s' * (hour > 1)}"
    return regex.sub(r"\bun\b", "une", f"{clock} {words.cardinal(minute)}" if minute else clock)


def _chinese_year(words: NumberWords, found: regex.Match[str]) -> str:
    return words.one_by_one(found[0])


def _chinese_pair(words: NumberWords, found: regex.Match[str]) -> str:
    return words.liang


def _korean_native(words: NumberWords, found: regex.Match[str]) -> str:
    return words.cldr(int(found[0]), "spellout-cardinal-native-attributive")


_CHINESE: list[tuple[str, Reader]] = [
    (r"(?:1\d|20)\d\d(?=\s?年)", _chinese_year),
    (rf"(?<!第\s?|\d[-–~])2(?=\s?(?:{CHINESE_MEASURES}))", _chinese_pair),
]
_KOREAN_COUNT = rf"[1-9]\d?(?=\s?(?:{KOREAN_NATIVE_COUNTERS}))|(?:[1-9]|1[0-2])(?=\s?시)"
_RULES: dict[str, list[tuple[str, Reader]]] = {
    "de": [
        (rf"{_HOUR}(?::{_MINUTE}{_END}(?:\s?(?:Uhr|h)\b)?|\.{_MINUTE}[\s-]?Uhr\b)", _german_time),
        (r"(?P<hour>1)\sUhr\b(?P<minute>)", _german_time),
        (
            r"(?<=\b(?:(?P<oblique>am|im|vom|zum|zur|beim|de[mns]|(?:in|an|auf|bei|mit|von)\sder)"
            r"|die|das|(?<=^|\b(?:ist|war)\s)der)\s)(?P<number>[1-9]\d{0,2})\.(?=\s\p{L})",
            _german_ordinal,
        ),
        (r"(?P<number>[1-9]\d{0,2}0)(?P<ending>ern?)\b", _german_compound),
    ],
    "en": [
        (rf"{_HOUR}:{_MINUTE}{_END}(?=(?P<suffix>\s?(?:[ap]\.?m|o.clock)\b)?)", _english_time),
        (rf"(?:{'|'.join(_ENGLISH_SAYINGS)}){_END}", _english_saying),
        (
            r"(?:(?P<whole>[1-9]\d{0,2})(?:[\s-]|(?=\p{No})))?"
            rf"(?P<fraction>[¼-¾⅐-⅞]|\d\d?[/⁄]\d{{1,3}}{_END})(?:(?:rd|th)s?\b)?",
            _english_fraction,
        ),
        (r"(?P<decade>[1-9]\d{0,2}0)['’]?s\b", _english_decade),
    ],
    "fr": [(rf"{_HOUR}(?:(?::|\s?h\s?){_MINUTE}{_END}|\s?h\b)", _french_time)],
    "ko": [(rf"(?<!제\s?|\d[-–~])(?:{_KOREAN_COUNT})", _korean_native)],
    "yue": _CHINESE,
    "zh": _CHINESE,
}


def idioms_of(language: str) -> list[tuple[regex.Pattern[str], Reader]]:
    return [
        (regex.compile(f"{_START}(?:{pattern})", regex.IGNORECASE), reader)
        for pattern, reader in _RULES.get(language, ())
    ]
