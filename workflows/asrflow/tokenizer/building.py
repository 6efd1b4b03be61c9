"""Building a tokenizer of any kind from text of any size."""

import random
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sentencepiece import SentencePieceNormalizer

from asrflow.base.console import warn
from asrflow.base.errors import UserError
from asrflow.base.parallel import WorkerDied
from asrflow.tokenizer.counting import (
    TextCounts,
    TextInput,
    count_characters,
    count_text,
    trainable,
)
from asrflow.tokenizer.loading import load_tokenizer, write_lines
from asrflow.tokenizer.request import TokenizerRequest
from asrflow.tokenizer.spe import TooMuchText, train_sentencepiece
from asrflow.tokenizer.wordpiece import train_wordpiece

_SAMPLE_THAT_USUALLY_FITS = 1_000_000
_EXAMPLES = 5


def build_tokenizer(
    request: TokenizerRequest,
    sources: Sequence[TextInput],
    folder: Path,
    document: Path | None = None,
) -> TextCounts:
    """Fill `folder`, and return the counts of the text that was learnt from.

    `document` gets every sentence of the sources, one a line.
    """
    settings = request.settings
    whole = TextCounts()
    try:
        with tempfile.TemporaryDirectory(prefix=".scratch-", dir=folder) as name:
            scratch = Path(name)
            if settings.sample_size or settings.kind == "unigram":
                document = document or scratch / "document.txt"
            sampling = bool(settings.sample_size)
            whole = count_text(
                sources, settings.workers, document, sampling, settings.user_defined_symbols
            )
            if not any(word.strip() for word in whole.words):
                names = ", ".join(str(source.path) for source in sources)
                raise UserError(f"there is no text to learn from in {names}.")
            learnt = _train(request, whole, document, folder, scratch)
    except TooMuchText:
        raise UserError(
            "the text is too large for SentencePiece's unigram trainer. Try "
            f"{_smaller_sample(request, whole)}, or with memory to spare "
            f"{request.option('train_extremely_large_corpus', True)}."
        ) from None
    except (MemoryError, WorkerDied):
        raise UserError(
            "building the tokenizer ran out of memory, or was killed. "
            f"Try {_smaller_sample(request, whole)}, which learns from that many sentences."
        ) from None
    if settings.kind != "wpe" and request.normalisation != "identity":
        _warn_of_folding(request, learnt.words)
    if (size := len(load_tokenizer(folder).pieces)) < request.vocab_size:
        warn(
            f"the tokenizer has {size:,} pieces, not the {request.vocab_size:,} asked for: "
            "the text yields no more."
        )
    return learnt


def _train(
    request: TokenizerRequest, whole: TextCounts, document: Path | None, folder: Path, scratch: Path
) -> TextCounts:
    settings = request.settings
    learnt, text = whole, document
    if settings.sample_size:
        assert document is not None
        text = scratch / "sample.txt"
        write_lines(text, _sample(_lines(document), whole.sentences, request))
        learnt = count_text([TextInput(text, is_manifest=False)], settings.workers)
    if settings.kind == "wpe":
        sampled = learnt.sentences < whole.sentences
        train_wordpiece(request, learnt.words, set(whole.words if sampled else ()), folder, scratch)
        return learnt
    # Unigram seeds its pieces from the sentences themselves, so counts would change its result.
    sentences = map(trainable, _lines(text)) if text and settings.kind == "unigram" else None
    alphabet = set()
    if request.lossless:
        alphabet = set(count_characters(whole.words, settings.user_defined_symbols))
    train_sentencepiece(request, learnt.words, alphabet, sentences, folder, scratch)
    return learnt


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", newline="\n") as file:
        yield from (line[:-1] for line in file)


def _sample(sentences: Iterable[str], total: int, request: TokenizerRequest) -> Iterator[str]:
    """Exactly `sample_size` of them, each as likely as any other, with none held in memory.

    SentencePiece's own sample differs from one process to the next, and takes no seed.
    """
    draw = random.Random(request.settings.sample_seed).random
    wanted = request.settings.sample_size or total
    for left, sentence in zip(range(total, 0, -1), sentences, strict=True):
        if draw() * left < wanted:
            wanted -= 1
            yield sentence


def _smaller_sample(request: TokenizerRequest, whole: TextCounts) -> str:
    tried = min(whole.sentences or 2**63, request.settings.sample_size or 2**63)
    size = min(max(tried // 4, 101), _SAMPLE_THAT_USUALLY_FITS)
    return request.option("sample_size", size)


def _warn_of_folding(request: TokenizerRequest, words: Counter[str]) -> None:
    """Where NeMo's normalisation rules alter more than case."""
    normalise = SentencePieceNormalizer(
        rule_name=request.normalisation, add_dummy_prefix=False, escape_whitespaces=False
    ).Normalize
    altered: Counter[str] = Counter()
    for word, count in words.items():
        if not (word.isascii() and word.isprintable()):
            expected = word.lower() if request.settings.lower_case else word
            if normalise(word).split() != expected.split():
                altered[word] = count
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
