"""Measuring how a tokenizer fits a text: length, unknowns, losses and what CTC can align."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from asrflow.base.settings import Auto
from asrflow.io.records.sentences import Block
from asrflow.io.rows import SAMPLE_RATE
from asrflow.tokenizer.counting import TextInput, map_blocks
from asrflow.tokenizer.ctc_length import encoder_frames, frames_needed
from asrflow.tokenizer.loading import WORD_START, SentencePieceTokenizer, Tokenizer, load_tokenizer
from asrflow.tokenizer.metrics import Change, RarePieces, TrainFit

SUBSAMPLING_FACTORS = (4, 8)
RARE_BELOW = 10
_EXAMPLES = 3
_LISTED = 50


@dataclass
class FitCounts:
    """Counts over some texts. Those of parts add up to that of the whole."""

    rows: int = 0
    words: int = 0
    seconds: float = 0.0
    uses: Counter[int] = field(default_factory=Counter)
    unknown_characters: Counter[str] = field(default_factory=Counter)
    changed_rows: int = 0
    changed_words: int = 0
    lost_characters: Counter[str] = field(default_factory=Counter)
    unalignable: Counter[int] = field(default_factory=Counter)
    changes: list[Change] = field(default_factory=list)
    samples: list[list[int]] = field(default_factory=list)

    def add_text(self, tokenizer: Tokenizer, text: str, times: int = 1) -> list[int]:
        ids = tokenizer.encode(text)
        words = text.split()
        self.rows += times
        self.words += len(words) * times
        self.uses.update(ids if times == 1 else _times(Counter(ids), times))
        if tokenizer.unknown_id in ids:
            unknown = Counter(c for word in words for c in tokenizer.unknown_characters(word))
            self.unknown_characters.update(_times(unknown, times))
        if (decoded := tokenizer.decode(ids)) != text:
            self.changed_rows += times
            self.changed_words += (Counter(words) - Counter(decoded.split())).total() * times
            self.lost_characters.update(_times(Counter("".join(words)) - Counter(decoded), times))
            if len(self.changes) < _EXAMPLES:
                self.changes.append(Change(text, decoded))
        if len(self.samples) < _EXAMPLES and ids not in self.samples:
            self.samples.append(ids)
        return ids

    def absorb(self, other: "FitCounts") -> None:
        for name in (item.name for item in fields(self)):
            total = getattr(self, name) + getattr(other, name)
            setattr(self, name, total[:_EXAMPLES] if isinstance(total, list) else total)


def _times(counts: Mapping[Any, int], times: int) -> dict[Any, int]:
    return {key: count * times for key, count in counts.items()}


def measure_fit(folder: Path, manifest: Path, digest: str, workers: int | Auto) -> TrainFit:
    """The fit of the tokenizer in `folder` to a merged manifest."""
    counts, tokenizer = FitCounts(), load_tokenizer(folder)

    def measure(_: TextInput, block: Block) -> FitCounts:
        part = FitCounts()
        for row in map(json.loads, block.text.split("\n")):
            needed = frames_needed(part.add_text(tokenizer, row["text"]))
            part.seconds += row["duration"]
            samples = round(row["duration"] * SAMPLE_RATE)
            for factor in SUBSAMPLING_FACTORS:
                part.unalignable[factor] += needed > encoder_frames(samples, factor)
        return part

    for part in map_blocks(measure, [TextInput(manifest, True)], workers, "checking the fit"):
        counts.absorb(part)
    pieces = counts.uses.total()
    return TrainFit(
        digest=digest,
        rows=counts.rows,
        words=counts.words,
        pieces=pieces,
        pieces_per_word=_ratio(pieces, counts.words),
        pieces_per_second=_ratio(pieces, counts.seconds),
        unknown_rate=_ratio(counts.uses[tokenizer.unknown_id], pieces),
        unknown_characters=dict(counts.unknown_characters.most_common()),
        unalignable_rows={str(f): counts.unalignable[f] for f in SUBSAMPLING_FACTORS},
        changed_rows=counts.changed_rows,
        changed_words=counts.changed_words,
        lost_characters=dict(counts.lost_characters.most_common()),
        changes=counts.changes,
        rare_pieces=_rare_pieces(tokenizer, counts.uses),
        samples=[[tokenizer.pieces[index] for index in ids] for ids in counts.samples],
    )


def measure_words(folder: Path, words: Counter[str], lower_case: bool) -> FitCounts:
    """What the tokenizer in `folder` loses of raw words, apart from what it folds on purpose."""
    tokenizer = load_tokenizer(folder)
    at_risk: Iterable[str] = words
    if tokenizer.kind not in ("word", "wpe"):
        # These lose nothing but unknown characters, so few words need encoding.
        unknown = set(filter(tokenizer.unknown_characters, set("".join(words))))
        at_risk = (word for word in words if not unknown.isdisjoint(word))
    counts = FitCounts()
    for word in sorted(at_risk, key=words.__getitem__, reverse=True):
        if isinstance(tokenizer, SentencePieceTokenizer):
            text = tokenizer.processor.Normalize(word).replace(WORD_START, " ")
        else:
            text = word.lower() if lower_case else word
        counts.add_text(tokenizer, " ".join(text.split()), words[word])
    counts.words = words.total() - words[""]
    return counts


def _rare_pieces(tokenizer: Tokenizer, uses: Counter[int]) -> RarePieces:
    rare = [
        index
        for index in range(len(tokenizer.pieces))
        if uses[index] < RARE_BELOW and index not in tokenizer.special_ids
    ]
    # A piece that is used a few times gets written wrongly; an unused one is only dead weight.
    rare.sort(key=lambda index: (not uses[index], uses[index]))
    rarest = {tokenizer.pieces[index]: uses[index] for index in rare[:_LISTED]}
    return RarePieces(RARE_BELOW, len(rare), sum(not uses[index] for index in rare), rarest)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
