"""The normaliser. Its defaults change no letter of any script but for its case."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial

import regex

from asrflow.text.scripts import base_language
from asrflow.text.settings import TextSettings

# Control and format characters, but for the joiners that Persian, Indic and Mongolian words need.
_INVISIBLE = regex.compile(r"[[\p{Cc}\p{Cf}\ufe0e\ufe0f]--[\u200c\u200d\u180e]]", regex.V1)
_LONE_JOINERS = regex.compile(r"(?<!\S)[\u200c\u200d]+(?!\S)")
_CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}ー]"
_CJK_SPACES = regex.compile(rf"(?<={_CJK})\s+|\s+(?={_CJK})")
_IS_CJK = regex.compile(_CJK).match
_APOSTROPHES = "'’‘`´"
_INSIDE_WORDS = "·׳״"  # Catalan l·l, Hebrew geresh and gershayim


class Normaliser:
    """Turns a transcript into the text that models learn and are scored against."""

    def __init__(self, settings: TextSettings) -> None:
        self._settings = settings
        self._compose = partial(unicodedata.normalize, settings.unicode_form)
        self._replacements = [
            (self._compose(old), self._compose(new)) for old, new in settings.replacements
        ]
        self._patterns = [(re.compile(old), new) for old, new in settings.regex_replacements]
        self._spell_numbers = _number_speller(settings)
        self._has_dotless_i = base_language(settings.language) in ("tr", "az")
        kept = "".join(f"\\U{ord(character):08x}" for character in settings.keep_characters)
        # Currency signs and these few are spoken, so dropping them would falsify a transcript.
        marks = rf"[[\p{{P}}\p{{S}}]--[\p{{Sc}}%‰&@+°℃℉§№{kept}]]+"
        self._punctuation = regex.compile(marks, regex.V1)
        self._sentence_ends = "".join(filter(self._punctuation.match, ".?!。"))
        letters = self._compose(settings.alphabet or "")
        self._alphabet = frozenset(f"{letters} ") if letters else None

    def __call__(self, text: str) -> str:
        settings = self._settings
        if not text.isprintable() or "\ufe0f" in text or "\ufe0e" in text:
            text = _INVISIBLE.sub(_space_or_nothing, text)
        text = self._compose(text)
        for old, new in self._replacements:
            text = text.replace(old, new)
        for pattern, new in self._patterns:
            text = pattern.sub(new, text)
        if self._spell_numbers:
            text = self._spell_numbers(text)
        if settings.lower_case:
            text = (text.replace("I", "ı") if self._has_dotless_i else text).replace("İ", "i")
            text = text.lower()
        if settings.remove_punctuation:
            text = text.rstrip(self._sentence_ends)  # Often all there is, and far quicker.
            if not text.replace(" ", "").isalpha():
                text = self._punctuation.sub(_what_stays, text)
        if not text.isascii():
            text = self._tidy_beyond_ascii(text)
        return " ".join(text.split())

    def outside_alphabet(self, text: str) -> str:
        """The characters of a normalised text that `text.alphabet` lacks."""
        return "".join(sorted(set(text) - self._alphabet)) if self._alphabet else ""

    def _tidy_beyond_ascii(self, text: str) -> str:
        if "\u200c" in text or "\u200d" in text:
            text = _LONE_JOINERS.sub("", text)
        if self._settings.remove_cjk_spaces:
            text = _CJK_SPACES.sub("", text)
        text = self._compose(text)
        if self._settings.fold_accents:
            for letter in self.outside_alphabet(text):
                parts = unicodedata.normalize("NFD", letter)
                bare = "".join(part for part in parts if not unicodedata.combining(part))
                if not self.outside_alphabet(bare):
                    text = text.replace(letter, bare)
        return text


def _number_speller(settings: TextSettings) -> Callable[[str], str] | None:
    if not settings.numbers_to_words or settings.language is None:
        return None
    from asrflow.text.numbers import NumberSpeller, number_language

    language = number_language(settings.language)
    return NumberSpeller(language) if language else None


def _space_or_nothing(match: regex.Match[str]) -> str:
    return " " if match[0] == "\u200b" or unicodedata.category(match[0]) == "Cc" else ""


def _what_stays(match: regex.Match[str]) -> str:
    """What takes the place of a run of punctuation."""
    text, (start, end) = match.string, match.span()
    if start == 0 or end == len(text) or text[end] == " ":
        return " "
    before, mark, after = text[start - 1], match[0], text[end]
    if _IS_CJK(before) and _IS_CJK(after):
        return ""
    if len(mark) == 1 and unicodedata.category(before)[0] in "LMN" and after.isalnum():
        if mark in _APOSTROPHES:
            return "'"
        if mark in _INSIDE_WORDS or (mark in ".,:" and before.isdigit() and after.isdigit()):
            return mark
    return " "
