"""The marks in the texts of NIST's STM and trn files."""

import re

_ALTERNATIVES = re.compile(r"\{([^{}/]*)/[^{}]*\}")


def first_alternatives(text: str) -> str:
    """Any one of `{ a / b / @ }` is right. Each may hold further ones, and `@` is no word."""
    while (chosen := _ALTERNATIVES.sub(_first, text)) != text:
        text = chosen
    return text


def _first(found: re.Match[str]) -> str:
    return " ".join(["", *(word for word in found[1].split() if word != "@"), ""])
