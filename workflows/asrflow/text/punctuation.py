"""Removing punctuation, but not the marks that belong to a word or a number."""

import unicodedata

import regex

from asrflow.text.scripts import CJK, base_language

# Dropping these, or a currency sign, would falsify a transcript. The last four are Burmese words.
_SPOKEN = "%％٪‰&@+°℃℉§№၌၍၎၏"
SENTENCE_MARKS = ".,?!;:¿¡。、，？！،؟।"
_APOSTROPHES = "'’‘`´՚＇"
_INSIDE_WORDS = "·׳״"  # Catalan l·l, Hebrew geresh and gershayim
_TAKE_A_GERESH = "גזצץ"
_ARMENIAN_TONES = "՛՜՞՟"  # Written on the stressed vowel, and so in the middle of a word.
_INSIDE_NUMBERS = ".,:/⁄^٫٬"
_IS_CJK = regex.compile(f"[{CJK}]").match
_IS_HEBREW = regex.compile(r"\p{Hebrew}").match
_STARTS_NUMBER = regex.compile(r"(?:(?<![^\s(\"“„«])[-–.]|−)(?=\p{Sc}?\d)")
_ENDS_ORDINAL = regex.compile(r"(?<=(?<!\S)\d{1,3})\.\s\p{L}")


def without_marks(kept_characters: str) -> str:
    """What stays in text with no punctuation. Beside sentence marks, a hyphen counts as one."""
    marks = SENTENCE_MARKS + "-" * any(mark in kept_characters for mark in SENTENCE_MARKS)
    return "".join(kept for kept in kept_characters if kept not in marks)


class PunctuationRemover:
    def __init__(self, kept_characters: str, language: str | None) -> None:
        kept = "".join(f"\\U{ord(character):08x}" for character in kept_characters + _SPOKEN)
        self._marks = regex.compile(rf"[[\p{{P}}\p{{S}}]--[\p{{Sc}}{kept}]]+", regex.V1)
        self._sentence_ends = "".join(filter(self._marks.match, ".?!。"))
        self._removes_commas = bool(self._marks.match(","))
        self._inside_words = _INSIDE_WORDS + ":" * (base_language(language) in ("fi", "sv"))

    def remove(self, text: str, has_unspelt_numbers: bool) -> str:
        text = text.rstrip(self._sentence_ends)  # Often all there is, and far quicker.
        if self._removes_commas and "," in text:
            text = text.replace(", ", " ")
        if text.replace(" ", "").isalpha():
            return text
        return self._marks.sub(self._around_unspelt if has_unspelt_numbers else self._stays, text)

    def _around_unspelt(self, found: regex.Match[str]) -> str:
        """A number that could not be spelt keeps its form: "20-5", "5-й", "3. Mai"."""
        text, (start, end) = found.string, found.span()
        is_joint = text[max(start - 1, 0) : start].isdigit() and text[end : end + 1].isalnum()
        if is_joint and found[0] in ("-", "‐", "‑", "–", ":", "."):
            return found[0]
        return "." if _ENDS_ORDINAL.match(text, start) else self._stays(found)

    def _stays(self, found: regex.Match[str]) -> str:
        """What takes the place of a run of punctuation."""
        text, mark, (start, end) = found.string, found[0], found.span()
        before, after = text[start - 1] if start else " ", text[end : end + 1] or " "
        if after.isspace():
            if mark[0] in "'’" and before in _TAKE_A_GERESH:
                return "' "
            return "׳ " if mark[0] == "׳" and _IS_HEBREW(before) else " "
        if _STARTS_NUMBER.match(text, end - 1):
            return f" {mark[-1]}"
        if _IS_CJK(before) and _IS_CJK(after):
            return ""
        if len(mark) == 1 and unicodedata.category(before)[0] in "LMN" and after.isalnum():
            if mark in _APOSTROPHES:
                return "'"
            if mark in '"”' and _IS_HEBREW(before) and _IS_HEBREW(after):
                return "״"
            if mark in self._inside_words:
                return mark
            if mark in _INSIDE_NUMBERS and before.isdigit() and after.isdigit():
                return mark
        return " " if mark.strip(_ARMENIAN_TONES) else ""
