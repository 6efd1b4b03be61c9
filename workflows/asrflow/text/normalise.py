"""The normaliser. Its defaults change no letter of any script but for its case and encoding."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from operator import methodcaller

import regex

from asrflow.text.letters import MARK_UNIFIERS, letter_unifier
from asrflow.text.punctuation import PunctuationRemover, without_marks
from asrflow.text.scripts import CJK, base_language
from asrflow.text.settings import TextSettings
from asrflow.text.tags import TagRemover

# Control and format characters, but for the joiners that Persian, Indic and Mongolian words need.
_INVISIBLE = regex.compile(r"[[\p{Cc}\p{Cf}\ufe0e\ufe0f]--[\u200c\u200d\u180e]]", regex.V1)
_LONE_JOINERS = regex.compile(r"(?<!\S)[\u200c\u200d]+(?!\S)")
_CJK_SPACES = regex.compile(rf"(?<=[{CJK}])\s+|\s+(?=[{CJK}])")
_HAS_NUMERAL = re.compile(r"[\d¼-¾⅐-⅞]").search
# NFKC would make 102 of 10², and 11⁄2 of 1½.
_POWER_OR_FRACTION = re.compile(r"(?<=\d)(?:([⁰¹²³⁴-⁹])|[¼-¾⅐-⅞])")


class Normaliser:
    """Turns a transcript into the text that models learn and are scored against."""

    def __init__(self, settings: TextSettings) -> None:
        self._settings = settings
        language = base_language(settings.language)
        self._compose = partial(unicodedata.normalize, settings.unicode_form)
        self._folds_forms = "K" in settings.unicode_form
        self._spells = bool(settings.numbers_to_words and language)
        self._own_rules = self._rules(settings.replacements, settings.regex_replacements)
        self._preset_rules = self._rules(
            settings.preset_replacements, settings.preset_regex_replacements
        )
        if settings.unify_letters:
            self._preset_rules.append(letter_unifier(language))
        if language in MARK_UNIFIERS:
            self._preset_rules.append(MARK_UNIFIERS[language])
        self._remove_tags = TagRemover(settings.keep_characters)
        self._tag_openers = tuple(self._remove_tags.opening_marks) if settings.remove_tags else ()
        self._has_dotless_i = language in ("tr", "az")
        self._remove_punctuation = PunctuationRemover(settings.keep_characters, language).remove
        letters = self._compose(settings.alphabet or "")
        self._alphabet = frozenset(f"{letters} ") if letters else None

    def __call__(self, text: str, removed_tags: Counter[str] | None = None) -> str:
        settings, has_unspelt = self._settings, False
        if not text.isprintable() or "\ufe0f" in text or "\ufe0e" in text:
            text = _INVISIBLE.sub(_space_or_nothing, text)
        if self._folds_forms:
            text = _POWER_OR_FRACTION.sub(_set_apart, text)
        text = self._compose(text)
        for rule in self._own_rules:
            text = rule(text)
        for opener in self._tag_openers:  # Quicker than any() or a pattern.
            if opener in text:
                text = self._remove_tags(text, removed_tags)
                break
        if self._spells and _HAS_NUMERAL(text):
            text = self._spell_numbers(text)
            has_unspelt = bool(_HAS_NUMERAL(text))
        for rule in self._preset_rules:
            text = rule(text)
        if settings.lower_case or (settings.lower_all_caps and text.isupper()):
            text = (text.replace("I", "ı") if self._has_dotless_i else text).replace("İ", "i")
            text = text.lower()
        if settings.remove_punctuation:
            text = self._remove_punctuation(text, has_unspelt)
        if not text.isascii():
            text = self._tidy_beyond_ascii(text)
        if "  " in text or not text.isprintable():  # Of all white space, only " " is printable.
            return " ".join(text.split())
        return text.strip()

    def outside_alphabet(self, text: str) -> str:
        """The characters of a normalised text that `text.alphabet` lacks."""
        return "".join(sorted(set(text) - self._alphabet)) if self._alphabet else ""

    def _rules(
        self, replacements: Iterable[tuple[str, str]], patterns: Iterable[tuple[str, str]]
    ) -> list[Callable[[str], str]]:
        return [
            *(methodcaller("replace", *map(self._compose, pair)) for pair in replacements),
            *(partial(re.compile(pattern).sub, new) for pattern, new in patterns),
        ]

    def _spell_numbers(self, text: str) -> str:
        from asrflow.text.numbers.speller import number_speller

        speller = number_speller(self._settings.language)
        return speller(text) if speller else text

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


def same_letters(settings: TextSettings) -> Callable[[str], str]:
    """For both sides of a score. A model may have learnt its letters in another encoding."""
    unify = letter_unifier(settings.language)
    unify_marks = MARK_UNIFIERS.get(base_language(settings.language), str)
    return lambda text: unicodedata.normalize(settings.unicode_form, unify_marks(unify(text)))


def plain_normaliser(settings: TextSettings) -> Normaliser | None:
    """It takes case and punctuation out of normalised text. None if these settings leave none."""
    others = without_marks(settings.keep_characters)
    if settings.lower_case and settings.remove_punctuation and others == settings.keep_characters:
        return None
    rules = ("replacements", "regex_replacements")
    plain = {"lower_case": True, "remove_punctuation": True, "keep_characters": others}
    return Normaliser(settings.model_copy(update=plain | {name: [] for name in rules}))


def _space_or_nothing(match: regex.Match[str]) -> str:
    return " " if match[0] == "\u200b" or unicodedata.category(match[0]) == "Cc" else ""


def _set_apart(match: re.Match[str]) -> str:
    return ("^" if match[1] else " ") + match[0]
