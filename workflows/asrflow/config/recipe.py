"""The rules behind `auto`: pure functions of the corpus and of the settings that are given.

No rule looks at the hardware or at a corpus's name.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Self

from asrflow.base.settings import Choice
from asrflow.corpus.metrics import SourceMetrics, SplitMetrics

# (below this many hours, value)
_SIZES = (
    (_LEAST_HOURS_FOR_MINI := 2, _TINY := "conformer_ctc_tiny"),
    (8, _MINI := "conformer_ctc_mini"),
    (100, _SMALLEST_PUBLISHED := "conformer_ctc_small"),
    (500, "conformer_ctc_medium"),
    (math.inf, "conformer_ctc_large"),
)
SIZES = tuple(size for _, size in _SIZES)
_VOCAB_SIZES = ((2, 40), (300, 128), (2000, 256), (math.inf, 1024))
_SPEC_AUGMENT = (  # frequency masks, their width, time masks
    (8, (2, 10, 2)),
    (100, (2, 27, 5)),
    (math.inf, (2, 27, 10)),
)

_WIDEST_NARROW_MODEL = 176
_HOURS_THAT_A_CPU_SERVES_IN_ONE = 100
_FEATURE_FRAMES_A_SECOND = 100
_PIECES_BESIDE_THE_ALPHABET = 2  # the word boundary and the unknown piece
_CHARACTERS_FOR_EACH_LONGER_PIECE = 50


@dataclass(frozen=True)
class CorpusFacts:
    hours: float
    rows: int
    characters: int
    alphabet_size: int
    mean_weight: float = 1.0
    """How often an epoch serves a second of it."""

    @classmethod
    def of(cls, split: SplitMetrics, sources: Sequence[SourceMetrics] = ()) -> Self:
        hours = [source.hours for source in sources]
        weight = fmean([source.weight or 1 for source in sources], hours) if sources else 1.0
        return cls(split.hours, split.rows, split.characters, len(split.alphabet), weight)

    @property
    def seconds(self) -> float:
        return self.hours * 3600

    def __str__(self) -> str:
        return f"{self.hours * 60:.3g} min" if self.hours < 1 else f"{self.hours:,.1f} h"


@dataclass(frozen=True)
class Start:
    """What a run starts from."""

    has_parent: bool = False
    has_new_head: bool = False
    is_new_language: bool = False
    earlier_steps: int = 0
    """With `continue_from`, those of the run that is continued."""
    earlier_rate: float = 0.0

    @property
    def learns_to_spell(self) -> bool:
        return self.has_new_head or self.is_new_language


def _by_hours(table: tuple[tuple[float, Any], ...], facts: CorpusFacts) -> Any:
    return next(value for below, value in table if facts.hours < below)


def two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def choose_size(facts: CorpusFacts, published_only: bool, effort: float = 1) -> Choice:
    hours = facts.hours * math.sqrt(effort)
    if _by_hours(_SIZES, facts) in (_TINY, _MINI):
        # However long it trains, full attention would learn so few sentences by heart.
        hours = min(hours, max(facts.hours, _LEAST_HOURS_FOR_MINI))
    size = _by_hours(_SIZES, replace(facts, hours=hours))
    if published_only and size in (_TINY, _MINI):
        reason = "the smallest of NVIDIA's published architectures"
        return Choice("model", _SMALLEST_PUBLISHED, reason)
    reason = f"the largest that {facts} of speech can train"
    return Choice("model", size, reason + f" with effort {effort:g}" * (effort != 1))


def choose_vocab_size(facts: CorpusFacts, factor: float = 4) -> Choice:
    """`factor` is the encoder's frame, in tens of milliseconds."""
    size, reason = _by_hours(_VOCAB_SIZES, facts), f"each piece must occur often in {facts}"
    least = facts.alphabet_size + _PIECES_BESIDE_THE_ALPHABET
    frames = facts.seconds * _FEATURE_FRAMES_A_SECOND / factor
    crowding = facts.characters / frames
    needed = least + (200 if crowding > 1.3 else 100)
    if crowding > 0.8 and size < needed:
        size, reason = needed, "long pieces, as CTC has too few frames to spell this text out"
    most = least + facts.characters // _CHARACTERS_FOR_EACH_LONGER_PIECE
    if size > most:
        size, reason = most, f"all that {facts.characters:,} characters of text can teach"
    if size < least:
        size, reason = least, f"one piece for each of the {facts.alphabet_size:,} characters"
    return Choice("tokenizer.vocab_size", size, reason)


def choose_batch_seconds(facts: CorpusFacts, scale: float = 1) -> Choice:
    seconds = max(20 * max(facts.hours, 1) ** 0.6, 2 * facts.seconds / facts.rows)
    reason = f"grows with the corpus; it has {facts}" + (f"; times {scale:g}" if scale != 1 else "")
    return Choice("batch.seconds", two_digits(scale * min(seconds, 7200)), reason)


def choose_lookaheads(encoder: Mapping[str, Any]) -> Choice:
    """The first is the one that validation and the export take."""
    context, factor = encoder.get("att_context_size") or [-1], encoder.get("subsampling_factor", 4)
    if 0 <= context[0] <= 16:
        left, chunks = 64 // factor, [frames // factor for frames in (64, 32, 16)]
        reason = "chunks of 640, 320 and 160 ms, and a short memory"
    else:
        left, chunks = 560 // factor, [frames * 8 // factor for frames in (14, 7, 2)]
        reason = "chunks of 1,120, 560 and 160 ms and a memory of 5.6 s, as NVIDIA's have"
    return Choice("model.encoder.att_context_size", [[left, n - 1] for n in chunks], reason)


def choose_optimiser(d_model: int, start: Start) -> Choice:
    if d_model <= _WIDEST_NARROW_MODEL and not start.has_parent:
        return Choice("model.optim.name", "muon", "a narrow model learns in half the steps with it")
    return Choice("model.optim.name", "adamw", "as in NVIDIA's recipes")


def choose_interctc_weight(d_model: int, n_layers: int, start: Start) -> Choice:
    if d_model <= _WIDEST_NARROW_MODEL and n_layers > 1 and not start.has_parent:
        return Choice("trainer.interctc_weight", 0.3, "the lower layers learn sooner with it")
    return Choice("trainer.interctc_weight", 0.0, "as in NVIDIA's recipes")


def choose_weight_decay(optimiser: str) -> Choice:
    if optimiser == "muon":
        return Choice("model.optim.weight_decay", 0.1, "Muon's large steps need it")
    return Choice("model.optim.weight_decay", 1e-3, "as in NVIDIA's recipes")


def choose_max_steps(
    facts: CorpusFacts, batch_seconds: float, start: Start, optimiser: str, effort: float = 1
) -> Choice:
    # A few minutes of speech are soon learnt by heart, and thousands of hours need fewer epochs.
    hours = facts.hours
    epochs = min(220 * hours**2, 130 * hours, 100, 100 * (hours / 1000) ** -0.3)
    least, purpose = 1200, "to converge from scratch"
    if start.earlier_steps:
        epochs, least, purpose = 0, start.earlier_steps, "as many steps as the model's last run"
    elif start.has_parent:
        epochs, least, purpose = epochs / 4, 500, "to fine-tune"
    elif optimiser == "muon":
        epochs, least = epochs / 2, 650
        if _by_hours(_SIZES, facts) in (_TINY, _MINI):
            epochs = min(epochs, _HOURS_THAT_A_CPU_SERVES_IN_ONE / hours)
    steps = max(1, int(two_digits(effort * max(least, epochs * facts.seconds / batch_seconds))))
    reason = f"{steps * batch_seconds / facts.seconds:.0f} epochs, {purpose}"
    return Choice("trainer.max_steps", steps, reason + (f"; effort {effort:g}" * (effort != 1)))


def steps_of(
    epochs: float, facts: CorpusFacts, batch_seconds: float, speeds: list[float]
) -> Choice:
    seconds = facts.seconds * facts.mean_weight * sum(1 / speed for speed in speeds) / len(speeds)
    an_epoch = min(
        max(1, round(seconds / batch_seconds)), math.ceil(facts.rows * facts.mean_weight)
    )
    reason = f"trainer.max_epochs={epochs:g}, of {an_epoch:,} steps each"
    return Choice("trainer.max_steps", math.ceil(epochs * an_epoch), reason)


def choose_head_steps(max_steps: int, start: Start) -> Choice:
    key = "trainer.freeze_encoder_steps"
    if start.has_new_head:
        return Choice(key, min(max_steps // 5, 1000), "the new output layer learns first")
    return Choice(key, 0, "the whole model learns from the first step")


def choose_peak_rate(
    d_model: int, n_layers: int, batch_seconds: float, start: Start, scale: float = 1
) -> Choice:
    if start.earlier_steps:
        return Choice("model.optim.lr", start.earlier_rate, "the peak of the model's last run")
    rate = 3e-3 * min(1, 96 / d_model) ** 0.65
    rate *= min(max(1, min(scale, 4)), batch_seconds / (5 * n_layers)) ** 0.5
    reason = f"for {n_layers} layers of width {d_model} and batches of {batch_seconds:g} s"
    if start.is_new_language:
        reason += "; all of it, as the language is new to the parent"
    elif start.has_parent:
        rate, reason = rate / 3, f"{reason}; a third of it, to keep what was learnt"
    return Choice("model.optim.lr", two_digits(rate), reason)


def choose_warmup(max_steps: int) -> Choice:
    steps = min(max_steps // 10, 10_000)
    return Choice("model.optim.sched.warmup_steps", steps, "a tenth of the run, 10,000 at most")


def choose_validation_interval(max_steps: int) -> Choice:
    steps = min(max(max_steps // 20, 100), 5000, max_steps)
    return Choice("trainer.val_check_interval", steps, "a twentieth of the run, from 100 to 5,000")


def choose_speeds(facts: CorpusFacts) -> Choice:
    if facts.hours < 1000:
        return Choice("augment.speeds", [0.9, 1.0, 1.1], "more voices than the corpus has")
    return Choice("augment.speeds", [1.0], f"{facts} of speech has variety enough")


def choose_spec_augment(facts: CorpusFacts) -> list[Choice]:
    names = ("freq_masks", "freq_width", "time_masks")
    return [
        Choice(f"model.spec_augment.{name}", value, f"as much masking as {facts} can bear")
        for name, value in zip(names, _by_hours(_SPEC_AUGMENT, facts), strict=True)
    ]


def choose_unmasked_steps(facts: CorpusFacts, max_steps: int, start: Start) -> Choice:
    key = "augment.unmasked_steps"
    if start.has_parent or _by_hours(_SIZES, facts) == _TINY:
        return Choice(key, 0, "masks from the first step")
    return Choice(key, min(max_steps // 5, 5000), "masks can hold a model at blanks")


def choose_distortion(facts: CorpusFacts, epochs: float, start: Start) -> Choice:
    key = "augment.distortion"
    if _by_hours(_SIZES, facts) == _MINI and epochs >= 15 and not start.has_parent:
        return Choice(key, 1.0, f"or {epochs:.0f} epochs would learn {facts} by heart")
    return Choice(key, 0.0, "it is for long runs on a few hours of speech")
