"""Letters and marks that can be encoded in several ways, each brought to one of them."""

import unicodedata
from collections.abc import Callable
from functools import cache

import regex

from asrflow.text.scripts import base_language

# Ligatures, presentation forms, Kangxi radicals, and letters and digits of another width.
_FORMS = regex.compile(
    r"[ĲĳĿŀǄ-ǌǱ-ǳ\u0edc\u0edd\u2f00-\u2fd5\ufb00-\ufdff\ufe70-\ufefc０-９Ａ-Ｚａ-ｚ\uff66-\uffdc]"
)
# Most Latin letters and punctuation marks have one encoding.
_MAY_CHANGE = regex.compile(r"[^\x00-_a-\xb3\xb5-\u0131\u2010-\u2018\u201a-\u2026]").search
_OTHER_DIGIT = regex.compile(r"[^\D0-9]")
_APOSTROPHE = r"(?<=[\p{L}\p{M}])[’ʼ´`](?=\p{L})"

Rules = dict[str, str]
"""Patterns, each with what takes its place."""

_ANY_LANGUAGE: Rules = {
    # Arabic's stretching stroke, and the selectors of a glyph.
    r"[\u0640\ufe00-\ufe0d\U000e0100-\U000e01ef]": "",
    _APOSTROPHE: "'",
    r"(?<=\p{Hebrew})'(?=\p{Hebrew})|(?<=[גזצץ])['’]": "\u05f3",
    # Malayalam's chillus and Bengali's khanda ta, as they were written before they had code points.
    **{f"{old}\u0d4d\u200d": new for old, new in zip("ണനരലളക", "ൺൻർൽൾൿ", strict=True)},
    "\u09a4\u09cd\u200d": "\u09ce",
    # Vowels that are typed in two pieces: Thai, Lao, Devanagari and Bengali.
    "\u0e4d([\u0e48-\u0e4b]?)\u0e32": "\\1\u0e33",
    "\u0e40\u0e40": "\u0e41",
    "\u0ecd([\u0ec8-\u0ecb]?)\u0eb2": "\\1\u0eb3",
    "\u093e\u0947": "\u094b",
    "\u093e\u0948": "\u094c",
    **{f"\u0905{sign}": vowel for sign, vowel in zip("\u093e\u094b\u094c", "आओऔ", strict=True)},
    "\u0985\u09be": "\u0986",
    # A nukta that was typed after the vowel sign.
    "([\u093e-\u094c])\u093c": "\u093c\\1",
}
_KAF, _KEHEH, _YEH, _FARSI_YEH = "\u0643", "\u06a9", "\u064a", "\u06cc"
_HEH, _HEH_GOAL, _HEH_DOACHASHMEE, _ALEF_MAKSURA = "\u0647", "\u06c1", "\u06be", "\u0649"
_PERSIAN_KEYS: Rules = {
    _KAF: _KEHEH,
    f"[{_YEH}{_ALEF_MAKSURA}]": _FARSI_YEH,
    f"{_FARSI_YEH}\u0654": "\u0626",
}
_OKINA: Rules = {r"(?<=\p{L})['‘](?=\p{L})": "ʻ"}
_BY_LANGUAGE: dict[str, Rules] = {
    "ar": {_KEHEH: _KAF, _FARSI_YEH: _YEH, f"[{_HEH_GOAL}{_HEH_DOACHASHMEE}]": _HEH},
    "az": {"ș": "ş", "Ș": "Ş", "ǝ": "ə", "Ǝ": "Ə"},
    "ckb": {**_PERSIAN_KEYS, f"{_HEH}\u200c": "\u06d5"},
    "fa": {
        **_PERSIAN_KEYS,
        f"[{_HEH_GOAL}{_HEH_DOACHASHMEE}\u06d5]": _HEH,
        "[\u06c0\u06c2]": f"{_HEH}\u0654",
        # A half space where nothing would join.
        r"\u200c+(?![\p{L}\u200c])|(?<!\S)\u200c+|(?<=\u200c)\u200c+": "",
    },
    "hi": {"(?<=\u094d)[\u200c\u200d]": ""},
    "mr": {"\u0930\u094d\u200d": "\u0931\u094d", "\u0905\u0945": "\u0972"},
    "ps": {_KAF: _KEHEH},  # Its five forms of yeh are five letters.
    "ro": {"ş": "ș", "Ş": "Ș", "ţ": "ț", "Ţ": "Ț"},
    "sd": {_FARSI_YEH: _YEH},
    "tr": {"ș": "ş", "Ș": "Ş"},
    "ug": {_KEHEH: _KAF},
    "ur": {**_PERSIAN_KEYS, _HEH: _HEH_GOAL, "\u0629": "\u06c3", "\u06c0": "\u06c2"},
    "yi": {"\u05f0": "וו", "\u05f1": "וי", "\u05f2": "יי"},
    "yo": {"\u0329": "\u0323"},
    **{language: {"Ð": "Đ", "ð": "đ"} for language in ("bs", "hr", "sr", "vi")},
    **dict.fromkeys(("haw", "sm", "to"), _OKINA),
}
_UZBEK_MARK = regex.compile(r"(?<=\p{L})['’‘`´ʻʼ]")
_OPENING_QUOTE = regex.compile(r"(?<!\w)['‘]\w")
_CATALAN_DOUBLE_L = regex.compile(r"(?i)(?<=\p{L})(?:(l)[.•‧∙・]|(ŀ))(?=l[aeiouàèéíòóú])")


@cache
def letter_unifier(language: str | None) -> Callable[[str], str]:
    """With no language, it joins only the encodings that no language tells apart."""
    base = base_language(language)
    table = [*_ANY_LANGUAGE.items(), *_BY_LANGUAGE.get(base, {}).items()]
    rules = [(regex.compile(pattern), new) for pattern, new in table]

    def unify(text: str) -> str:
        if base not in _BY_LANGUAGE and not _MAY_CHANGE(text):
            return text
        text = _FORMS.sub(lambda form: unicodedata.normalize("NFKC", form[0]).lstrip(), text)
        text = unicodedata.normalize("NFC", text)
        if base:
            text = _OTHER_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0], digit[0])), text)
        for pattern, new in rules:
            text = pattern.sub(new, text)
        return unicodedata.normalize("NFC", text)

    return unify


def unify_uzbek(text: str) -> str:
    """Keyboards lack the ʻ of oʻ and gʻ and the ʼ of maʼno, so any apostrophe stands for them."""
    has_quotation = bool(_OPENING_QUOTE.search(text))

    def letter(found: regex.Match[str]) -> str:
        start, end = found.span()
        ends_word = not text[end : end + 1].isalpha()
        stem = text[max(start - 2, 0) : start].lower()
        if ends_word and has_quotation and found[0] in "'’" and (stem == "ng" or stem[-1] != "g"):
            return found[0]
        return "ʻ" if stem[-1] in "og" else found[0] if ends_word else "ʼ"

    return _UZBEK_MARK.sub(letter, text)


def unify_catalan(text: str) -> str:
    """The dot of l·l is also typed as a full stop or a bullet, or as part of the letter ŀ."""
    return _CATALAN_DOUBLE_L.sub(lambda found: f"{found[1] or 'lL'[found[2].isupper()]}·", text)


MARK_UNIFIERS = {"ca": unify_catalan, "uz": unify_uzbek}
