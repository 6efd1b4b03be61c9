"""One tokenizer to build, for the pipeline or the drop-in script, and its `auto` values."""

from dataclasses import dataclass

from asrflow.base.errors import UserError
from asrflow.base.settings import Choice
from asrflow.tokenizer.loading import BERT_SPECIALS, WORD_START
from asrflow.tokenizer.settings import TokenizerSettings

_BYTE_PIECES = 256
_LARGE_ALPHABET = 1000
_MOST_WORDS = 4096


@dataclass(frozen=True)
class TokenizerRequest:
    settings: TokenizerSettings
    vocab_size: int
    character_coverage: float
    like_nemo: bool = False
    """Normalise as NeMo's script does, and speak of its flags."""
    log: bool = False
    """Pass on what SentencePiece prints."""

    @property
    def normalisation(self) -> str:
        """The name of SentencePiece's rule."""
        if self.settings.lower_case:
            return "nmt_nfkc_cf"
        return "nmt_nfkc" if self.like_nemo else "identity"

    @property
    def lossless(self) -> bool:
        """Whether every training row must come back from its ids unchanged."""
        return (
            self.settings.kind in ("bpe", "unigram", "char")
            and self.character_coverage == 1
            and self.normalisation == "identity"
        )

    def option(self, key: str, value: object) -> str:
        """A setting as this user would type it."""
        if not self.like_nemo:
            return f"tokenizer.{key}={value}"
        if value is True:
            return f"--spe_{key}"
        return f"--{key}={value}" if key == "vocab_size" else f"--spe_{key}={value}"

    def too_few_pieces(self, least: int) -> UserError:
        needs = {
            "wpe": "every character needs a piece, and most a second one (##x) for within a word",
            "word": "a vocabulary needs at least one word",
        }.get(self.settings.kind, "every character of the text needs a piece")
        return UserError(
            f"{self.option('vocab_size', self.vocab_size)} is too small: {needs}, beside "
            f"{reserved_pieces(self.settings)} reserved. "
            f"The least that works is {self.option('vocab_size', least)}."
        )


def marker_symbols(settings: TokenizerSettings) -> list[str]:
    """SentencePiece's pieces that no text is ever encoded as."""
    wanted = {"<unk>": True, "<s>": settings.bos, "</s>": settings.eos, "<pad>": settings.pad}
    return [*(symbol for symbol in wanted if wanted[symbol]), *settings.control_symbols]


def reserved_pieces(settings: TokenizerSettings) -> int:
    """The places in the vocabulary that are taken before any is learnt."""
    if settings.kind == "wpe":
        return len(BERT_SPECIALS)
    symbols = {*marker_symbols(settings), *settings.user_defined_symbols}
    if settings.kind == "word":
        symbols.update(
            WORD_START + s.removeprefix(WORD_START) for s in settings.user_defined_symbols
        )
    return len(symbols) + (_BYTE_PIECES if settings.byte_fallback else 0)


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
        "## forms of characters": alphabet if settings.kind == "wpe" else 0,
    }
    reason = subwords.reason + "".join(
        f"; {n:,} more for {what}" for what, n in extras.items() if n
    )
    return Choice(subwords.key, subwords.value + sum(extras.values()), reason)
