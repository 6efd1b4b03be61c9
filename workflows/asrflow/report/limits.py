"""What limits a trained model, as far as its curves and its corpus's figures can tell.

All rules read the character error rate, which moves more smoothly than the WER and suits any
script. Their thresholds are rules of thumb, and docs/guides/high-wer.md lists them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from asrflow.acoustic.training.metrics import TrainMetrics
from asrflow.base.console import format_rate, format_seconds
from asrflow.corpus.metrics import MergeMetrics

Figures = Mapping[str, Any]

_MOSTLY_BLANK = 0.9
_CER_OF_BLANKS = 0.97
_SOLVED = 0.01
_LEAST_CHANGE = 0.05
_UNFITTED = 0.1
_LEAST_GAP = 0.02
_EPOCHS_BEFORE_MEMORISING = 10
_CHARACTERS_A_WORD = 6
_WORST_TEACHER_WER = 0.25


@dataclass(frozen=True)
class Limit:
    kind: str
    title: str
    evidence: str
    commands: list[str]
    """In the order to try them. `...` stands for the overrides that the model was trained with."""


@dataclass(frozen=True)
class Training:
    """What a model's records hold. Some may lack figures, and a merge may be gone."""

    ref: str
    metrics: TrainMetrics
    history: Sequence[Figures]
    settings: Figures = field(default_factory=dict)
    config: Figures = field(default_factory=dict)
    """As it was asked for, with `auto` where `settings` has a value."""
    corpus: MergeMetrics | None = None
    has_parent: bool = False
    root: str = ""
    """The word that names the workspace in a command, if one is needed."""

    @cached_property
    def curve(self) -> list[Figures]:
        return [point for point in self.history if point.get("val_cer") is not None]

    @property
    def cer(self) -> float:
        return self.metrics.val_cer or 0

    def fits_below(self, cer: float) -> bool:
        """Whether its CER on training rows is known to be lower."""
        return self.metrics.train_cer is not None and self.metrics.train_cer < cer

    def differ(self, higher: float, lower: float) -> bool:
        """Whether the gap is worth a remark, and more than chance on a dev set of this size."""
        characters = self.corpus.dev.characters if self.corpus else 0
        words = max(self.metrics.val_words, characters / _CHARACTERS_A_WORD, 1)
        # Wrong characters come in clusters, so the words count as the sample.
        return higher - lower > max(_LEAST_CHANGE * higher, math.sqrt(lower / words))

    def command(self, *words: str) -> str:
        return " ".join(["asrflow", *words, self.root]).strip()

    def further(self, *words: str) -> str:
        return self.command("train", f"continue_from={self.ref}", *words)

    def anew(self, *words: str) -> str:
        return " ".join(["asrflow train ...", *words])

    @property
    def longer(self) -> str:
        """`effort` changes nothing where the length was stated."""
        trainer = self.config.get("trainer", {})
        stated = [
            f"trainer.{name}={4 * trainer[name]}"
            for name in ("max_steps", "max_epochs")
            if trainer.get(name) not in (None, "auto")
        ]
        return self.anew(*stated or [f"effort={4 * self.config.get('effort', 1):g}"])

    @property
    def fine_tuned(self) -> list[str]:
        return [] if self.has_parent else [self.anew("init_from=auto")]


def limits_of(training: Training) -> list[Limit]:
    """What to mend first comes first. Empty where the figures point to nothing."""
    if training.metrics.val_cer is None or training.cer < _SOLVED:
        return []
    if blanks := _all_blanks(training):
        return [blanks]
    budget = _overfitted(training) or _still_improving(training) or _underfitted(training)
    data = _dev_unlike_train(training) or _too_little_data(training)
    # Where the training rows are learnt already, more steps bring less than other data.
    is_fitted = training.fits_below(_UNFITTED)
    return [limit for limit in ((data, budget) if is_fitted else (budget, data)) if limit]


def _all_blanks(training: Training) -> Limit | None:
    metrics = training.metrics
    if (blank := metrics.val_blank_rows) is not None:
        is_blank = blank >= _MOSTLY_BLANK * metrics.val_rows
        seen = f"The model writes nothing for {blank:,} of {metrics.val_rows:,} dev rows."
    else:
        is_blank = _CER_OF_BLANKS <= training.cer <= 1
        seen = f"A dev CER of {format_rate(training.cer)} is that of empty output."
    # A model that transcribes its training rows is past the blanks, whatever dev says.
    if not is_blank or training.fits_below(0.5):
        return None
    return Limit(
        "all_blanks",
        "All blanks",
        f"{seen} CTC starts so, and {metrics.steps:,} steps did not get past it. If more do "
        "not either, check that the transcripts belong to the audio.",
        [training.further("effort=4"), *training.fine_tuned],
    )


def _overfitted(training: Training) -> Limit | None:
    if len(curve := training.curve) < 4:
        return None
    # A continued run starts at step 0 with its earlier score, and rises with the learning rate.
    best = min((point for point in curve if point["step"]), key=lambda point: point["val_cer"])
    # One bad validation is no trend.
    if not all(training.differ(point["val_cer"], best["val_cer"]) for point in curve[-2:]):
        return None
    losses = [(point["step"], point["loss"]) for point in training.history if "loss" in point]
    loss_then = [loss for step, loss in losses if step <= best["step"]]
    if loss_then and losses[-1][1] > loss_then[-1]:
        return None  # worse on its training rows too
    masks = training.settings.get("model", {}).get("spec_augment", {}).get("time_masks", 2)
    return Limit(
        "overfitted",
        "Overfitted",
        f"Dev CER was lowest at step {best['step']:,}, with {format_rate(best['val_cer'])}, and "
        f"rose to {format_rate(curve[-1]['val_cer'])} while the training loss fell. The model "
        "comes from the best checkpoints, so only the later steps were wasted.",
        [training.anew(f"model.spec_augment.time_masks={masks + 3}"), *training.fine_tuned],
    )


def _still_improving(training: Training) -> Limit | None:
    """The last third, since any curve flattens at its very end, as the learning rate runs out."""
    curve, steps = training.curve, training.metrics.steps
    earlier = [point for point in curve if point["step"] <= 2 * steps / 3]
    if not earlier or training.metrics.stopped_early:
        return None
    before, last = min(earlier, key=lambda point: point["val_cer"]), curve[-1]
    if not training.differ(before["val_cer"], last["val_cer"]):
        return None
    return Limit(
        "still_improving",
        "Still improving",
        f"Dev CER fell from {format_rate(before['val_cer'])} at step {before['step']:,} to "
        f"{format_rate(last['val_cer'])} at step {last['step']:,}.",
        [training.further(), training.longer],
    )


def _underfitted(training: Training) -> Limit | None:
    if (train_cer := training.metrics.train_cer or 0) < _UNFITTED:
        return None
    return Limit(
        "underfitted",
        "The training set is not learnt",
        f"The CER is {format_rate(train_cer)} even on rows that the model was trained on. The run "
        "was too short, the model is too small, or many transcripts are wrong.",
        [training.further("effort=4"), training.command("audit", "--from", training.ref)],
    )


def _gap(training: Training) -> str | None:
    """A sentence, if dev is far worse than the training rows."""
    train_cer = training.metrics.train_cer
    if train_cer is None or training.cer < max(2 * train_cer, train_cer + _LEAST_GAP):
        return None
    return (
        f"The CER is {format_rate(train_cer)} on rows that the model was trained on, and "
        f"{format_rate(training.cer)} on dev."
    )


def _dev_unlike_train(training: Training) -> Limit | None:
    corpus = training.corpus
    if not (gap := _gap(training)) or (corpus and corpus.dev_cut_by):
        return None
    commands = [training.anew("'corpus.train=[TRAIN,MORE_LIKE_DEV]'")]
    if corpus and _narrow_share(corpus, "dev") > 0.5 > 5 * _narrow_share(corpus, "train"):
        sign = "Dev is narrow-band, as from a telephone, and train is not."
        commands.insert(0, training.further("augment.telephone_probability=0.5"))
    elif not (sign := _other_speech(corpus) or _early_gap(training)):
        return None
    commands.append(_labelling(training, "AUDIO_LIKE_DEV"))
    return Limit("dev_unlike_train", "Dev is unlike train", f"{gap} {sign}", commands)


def _narrow_share(corpus: MergeMetrics, split: str) -> float:
    sources = corpus.sources_of(split)
    hours = sum(source.hours for source in sources)
    return hours and sum(source.hours * source.narrow_band for source in sources) / hours


def _other_speech(corpus: MergeMetrics | None) -> str:
    splits = [corpus.dev, corpus.train] if corpus else []
    if not splits or not all(split.hours and split.characters for split in splits):
        return ""
    dev, train = (split.characters / 3600 / split.hours for split in splits)
    if max(dev / train, train / dev) > 1.5:
        return f"Dev has {dev:.1f} characters a second, and train {train:.1f}."
    dev, train = (3600 * split.hours / split.rows for split in splits)
    if max(dev / train, train / dev) > 3:
        return f"A row of dev lasts {dev:.1f} s on average, and one of train {train:.1f} s."
    return ""


def _early_gap(training: Training) -> str:
    """Where dev is of the same kind, it keeps up until the training rows are learnt by heart."""
    if not (epochs := training.metrics.epochs) or training.has_parent:
        return ""  # a parent may have been trained on these rows
    for point in training.curve:
        epoch = epochs * point["step"] / training.metrics.steps
        is_apart = point["val_cer"] > 3 * point.get("train_cer", math.inf) + _UNFITTED
        if is_apart and epoch <= _EPOCHS_BEFORE_MEMORISING:
            return f"They parted by epoch {math.ceil(epoch)}, too soon for learning by heart."
    return ""


def _too_little_data(training: Training) -> Limit | None:
    if not (gap := _gap(training)):
        return None
    hours = training.corpus.train.hours if training.corpus else 0
    amount = f"its {format_seconds(3600 * hours)} of speech" if hours else "its training set"
    with_lm = training.command("evaluate --from", training.ref, "decoding=beam_lm lm.text=TEXT")
    return Limit(
        "too_little_data",
        "Too little data",
        f"{gap} It has learnt {amount}, and needs more to generalise.",
        [*training.fine_tuned, _labelling(training, "AUDIO"), with_lm],
    )


def _labelling(training: Training, audio: str) -> str:
    is_good = training.metrics.val_wer <= _WORST_TEACHER_WER
    return training.command("label --from", training.ref if is_good else "hf:TEACHER", audio)
