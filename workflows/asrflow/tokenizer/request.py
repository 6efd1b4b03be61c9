"""One tokenizer to build, asked for by the pipeline or by the drop-in script."""

from dataclasses import dataclass

from asrflow.tokenizer.loading import BERT_SPECIALS, WORD_START
from asrflow.tokenizer.settings import TokenizerSettings

_BYTE_PIECES = 256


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
    return len(symbols) + _BYTE_PIECES * settings.byte_fallback
