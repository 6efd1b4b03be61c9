"""The report on a tokenizer's fit, as text, from its metrics alone."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from asrflow.base.console import format_rate, format_table
from asrflow.tokenizer.loading import CONTINUATION, WORD_START
from asrflow.tokenizer.measure import FitCounts
from asrflow.tokenizer.metrics import Fit, TokenizerMetrics

REPORT_FILE = "report.txt"
_SHOWN = 12
_CUT = "|"
_LOSSES = ("changed rows", "unalignable at 4×", "at 8×")


def format_report(metrics: TokenizerMetrics) -> str:
    header = ("set", "rows", "pieces/word", "pieces/s", "unknown", *_LOSSES)
    rows = [
        (split, f"{fit.rows:,}", *_lengths(fit), _unknown(fit), *_losses(fit))
        for split, fit in metrics.fits.items()
    ]
    table = format_table(header, rows)
    findings = "\n".join(_findings(metrics))
    return "\n\n".join((_headline(metrics), table, findings, "\n".join(_samples(metrics)))) + "\n"


def format_comparison(labels: Sequence[str], reports: Sequence[TokenizerMetrics]) -> str:
    header = ("tokenizer", "kind", "pieces", "pieces/word", "pieces/s", "rare pieces")
    rows = []
    for label, metrics in zip(labels, reports, strict=True):
        train, unknown = metrics.train, map(_unknown, (metrics.dev, metrics.test))
        size, rare = _size(metrics), f"{train.rare_pieces.count:,}"
        rows.append((label, metrics.kind, size, *_lengths(train), rare, *unknown, *_losses(train)))
    return format_table((*header, "unknown: dev", "test", *_LOSSES), rows)


def _size(metrics: TokenizerMetrics) -> str:
    size, asked = metrics.vocab_size, metrics.asked_vocab_size
    return f"{size:,}" if asked in (None, size) else f"{size:,} of {asked:,} asked"


def _headline(metrics: TokenizerMetrics) -> str:
    name = "WordPiece" if metrics.kind == "wpe" else f"SentencePiece {metrics.kind}"
    size, asked = metrics.vocab_size, metrics.asked_vocab_size
    short = "" if asked in (None, size) else f" (the text does not yield the {asked:,} asked for)"
    return f"{name} tokenizer with {size:,} pieces{short}"


def _lengths(fit: Fit) -> list[str]:
    values = (fit.pieces_per_word, fit.pieces_per_second)
    return ["-" if value is None else f"{value:.2f}" for value in values]


def _unknown(fit: Fit | None) -> str:
    return format_rate(fit.unknown_rate if fit else None)


def _losses(fit: Fit) -> list[str]:
    return [f"{rows:,}" for rows in (fit.changed_rows, *fit.unalignable_rows.values())]


def _findings(metrics: TokenizerMetrics) -> Iterator[str]:
    for split, fit in metrics.fits.items():
        if fit.unknown_characters:
            yield f"Unknown characters in {split}: {format_characters(fit.unknown_characters)}"
    train = metrics.train
    if train.changed_rows:
        yield describe_loss(train)
    else:
        yield "Every training row decodes to its own text."
    rare = train.rare_pieces
    if rare.count:
        yield (
            f"Too rare to learn: {rare.count:,} pieces occur under {rare.below} times in "
            f"train, {rare.unused:,} of them never: {_listing(rare.rarest, rare.count)}"
        )
    else:
        yield f"No piece is too rare to learn: each occurs {rare.below} times or more in train."
    if any(train.unalignable_rows.values()):
        yield (
            "Unalignable rows have more pieces and repeats than the encoder has frames.\n"
            "Training at that subsampling leaves them out; a larger vocabulary leaves fewer."
        )


def describe_loss(fit: Fit | FitCounts) -> str:
    """What does not survive encoding and decoding."""
    lost = dict(Counter(fit.lost_characters).most_common())
    lines = [
        f"{fit.changed_words:,} of {fit.words:,} training words do not come back from the "
        f"tokenizer as they went in. Characters lost: {format_characters(lost) or 'none'}",
        *(f"  {change.text[:70]}  →  {change.decoded[:90]}" for change in fit.changes),
    ]
    return "\n".join(lines)


def format_characters(counts: Mapping[str, int]) -> str:
    return _listing({_visible(character): n for character, n in counts.items()}, len(counts))


def _visible(character: str) -> str:
    stands_alone = unicodedata.category(character)[0] not in "CMZ"
    return character if stands_alone else f"U+{ord(character):04X}"


def _listing(counts: Mapping[str, int], total: int) -> str:
    shown = [f"{item} ({count:,}×)" for item, count in list(counts.items())[:_SHOWN]]
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")


def _samples(metrics: TokenizerMetrics) -> Iterator[str]:
    wordpiece = metrics.kind == "wpe"
    mark = f"{CONTINUATION} continues a word" if wordpiece else f"{WORD_START} starts a word"
    yield f"Samples, cut at {_CUT}, and below each its pieces ({mark}):"
    for pieces in metrics.train.samples:
        if wordpiece:
            plain = " ".join(pieces).replace(f" {CONTINUATION}", _CUT)
        else:
            words = _CUT.join(pieces).split(WORD_START)
            plain = " ".join(word.strip(_CUT) for word in words).strip()
        yield f"  {plain}\n    {' '.join(pieces)}"
