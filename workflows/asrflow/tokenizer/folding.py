"""Telling the user where NeMo's normalisation rules alter more than case."""

from collections import Counter

from sentencepiece import SentencePieceNormalizer

from asrflow.base.console import warn
from asrflow.tokenizer.request import TokenizerRequest

_EXAMPLES = 5


def warn_of_folding(request: TokenizerRequest, words: Counter[str]) -> None:
    lower_case = request.settings.lower_case
    normalise = SentencePieceNormalizer(
        rule_name=request.normalisation, add_dummy_prefix=False, escape_whitespaces=False
    ).Normalize
    altered = Counter(
        {
            word: count
            for word, count in words.items()
            if not (word.isascii() and word.isprintable())
            and normalise(word).split() != (word.lower() if lower_case else word).split()
        }
    )
    if not altered:
        return
    examples = ", ".join(
        _show_change(word, normalise(word)) for word, _ in altered.most_common(_EXAMPLES)
    )
    remedy = "`asrflow tokenizer` alters nothing" if request.like_nemo else "Use text.lower_case"
    warn(
        f"NeMo's rule {request.normalisation} alters more than case in {altered.total():,} of "
        f"{words.total():,} words, and a model would write them so: {examples}. {remedy}."
    )


def _show_change(before: str, after: str) -> str:
    """Only the neighbourhood of the change, since a word may be a whole unspaced sentence."""
    pairs = enumerate(zip(before.lower(), after.lower(), strict=False))
    first = next((at for at, (old, new) in pairs if old != new), len(after))
    start = max(first - 12, 0)
    return f"{before[start : first + 6]!r} → {after[start : first + 6]!r}"
