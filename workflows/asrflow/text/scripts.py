"""What differs between languages and writing systems."""

import unicodedata

import regex

_UNSPACED_LANGUAGES = {"bo", "cmn", "dz", "ja", "km", "lo", "my", "nan", "th", "wuu", "yue", "zh"}
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
CJK = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
_HAS_CJK, _HAS_LATIN = regex.compile(f"[{CJK}]").search, regex.compile(r"\p{Latin}").search
_MIXED_UNIT = regex.compile(rf"[{CJK}]|[^\s{CJK}]+")


def base_language(language: str | None) -> str:
    """`pt` for `pt-BR`; empty for no language."""
    return (language or "").replace("_", "-").partition("-")[0].lower()


def is_unspaced(language: str | None, alphabet: str) -> bool:
    """Whether words are written without spaces, so that CER says more than WER."""
    if language:
        return base_language(language) in _UNSPACED_LANGUAGES
    letters = [letter for letter in set(alphabet) if letter.isalpha()]
    unspaced = sum(unicodedata.name(letter, "").startswith(_UNSPACED_SCRIPTS) for letter in letters)
    return 2 * unspaced > len(letters)


def mixed_units(text: str) -> list[str]:
    """Each Chinese or Japanese character, and each word of another script."""
    return text.split() if text.isascii() else _MIXED_UNIT.findall(text)


def is_code_switched(text: str) -> bool:
    """Whether it has both Chinese or Japanese characters and Latin letters."""
    return not text.isascii() and bool(_HAS_CJK(text) and _HAS_LATIN(text))
