"""The `auto` values that follow from the kind of tokenizer and the alphabet."""

from asrflow.base.settings import Choice
from asrflow.tokenizer.request import reserved_pieces
from asrflow.tokenizer.settings import TokenizerSettings

_LARGE_ALPHABET = 1000
_MOST_WORDS = 4096


def choose_coverage(settings: TokenizerSettings, alphabet: int) -> Choice:
    if settings.kind == "wpe":
        value, reason = 1.0, "WordPiece keeps every letter and mark"
    elif alphabet > _LARGE_ALPHABET:
        value, reason = 0.9995, f"the rarest of {alphabet:,} characters cannot be learnt"
    else:
        value, reason = 1.0, f"all {alphabet:,} characters get a piece"
    return Choice("tokenizer.character_coverage", value, reason)


def adapt_vocab_size(
    subwords: Choice, settings: TokenizerSettings, alphabet: int, not_in_train: int
) -> Choice:
    """From the size that suits plain BPE on the training text, the size for these settings."""
    reserved = reserved_pieces(settings)
    if settings.kind == "char":
        reason = f"{alphabet:,} characters, the word boundary, and {reserved} reserved"
        return Choice(subwords.key, alphabet + 1 + reserved, reason)
    if settings.kind == "word":
        reason = f"at most the {_MOST_WORDS:,} commonest words, and {reserved} reserved"
        return Choice(subwords.key, _MOST_WORDS + reserved, reason)
    extras = {
        "reserved pieces": reserved - 1,
        "characters only in tokenizer.data_file": not_in_train,
        "## forms of characters": alphabet * (settings.kind == "wpe"),
    }
    reason = subwords.reason + "".join(
        f"; {n:,} more for {what}" for what, n in extras.items() if n
    )
    return Choice(subwords.key, subwords.value + sum(extras.values()), reason)
