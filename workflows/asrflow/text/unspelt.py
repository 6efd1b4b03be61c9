"""Counting the numbers that normalisation left as written."""

from collections import Counter

import regex
from msgspec import Struct

from asrflow.text.settings import TextSettings

_SIGNS = r"\p{Nd}\p{No}\p{Sc}%％٪‰°℃℉"
_HAS_SIGN = regex.compile(f"[{_SIGNS}]").search
_TOKEN = regex.compile(rf"[-–−.]?[{_SIGNS}]++(?:[^\s\w]?[{_SIGNS}]++)*+(?:[-:]\p{{Ll}}{{1,3}}\b)?")
_MOST_KINDS_KEPT = 10_000
_EXAMPLES = 5


class Unspelt(Struct):
    count: int = 0
    examples: list[str] = []

    def describe(self, subject: str) -> str:
        return (
            f"{subject} has numbers or signs that are not spelt out, and stay as written: "
            f"{self.count:,}, such as {'  '.join(self.examples)}. `asrflow text` shows "
            "them in context. Set text.language, or add text.regex_replacements."
        )


class UnspeltNumbers:
    """Numbers and their signs in normalised text. None count if the user asked for digits."""

    def __init__(self, settings: TextSettings) -> None:
        self._counts = settings.numbers_to_words is not False
        self.total = 0
        self.tokens: Counter[str] = Counter()

    def may_be_in(self, characters: str) -> bool:
        return self._counts and bool(_HAS_SIGN(characters))

    def add(self, normalised: str) -> list[str]:
        """Count the tokens of this text, and return them."""
        found: list[str] = _TOKEN.findall(normalised) if self.may_be_in(normalised) else []
        self.total += len(found)
        for token in found:
            if len(self.tokens) < _MOST_KINDS_KEPT or token in self.tokens:
                self.tokens[token] += 1
        return found

    def metrics(self) -> Unspelt:
        return Unspelt(self.total, [token[:30] for token, _ in self.tokens.most_common(_EXAMPLES)])
