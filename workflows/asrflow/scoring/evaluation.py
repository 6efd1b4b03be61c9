"""What an evaluation measures."""

from collections.abc import Mapping
from typing import Any, Self

import msgspec
from msgspec import Struct

from asrflow.base.metrics import StageMetrics
from asrflow.scoring.bootstrap import Comparison


class Rates(Struct, kw_only=True, omit_defaults=True):
    wer: float
    cer: float
    errors: int
    words: int
    substitutions: int
    insertions: int
    deletions: int
    character_errors: int
    characters: int
    rows: int

    def rate(self, metric: str) -> float:
        return getattr(self, metric)


class PhraseScores(Struct):
    recall: float | None
    said: int
    recognised: int
    false_alarms: int


class Scores(Rates, kw_only=True):
    """Of some rows under one decoding."""

    wer_interval: tuple[float, float]
    cer_interval: tuple[float, float]
    empty_hypotheses: int
    boost: PhraseScores | None = None
    parent: "Scores | None" = None
    against_parent: Comparison | None = None
    teacher: "Scores | None" = None
    against_teacher: Comparison | None = None
    """Both are of greedy decoding, since the other model has no LM."""

    def interval(self, metric: str) -> tuple[float, float]:
        return getattr(self, f"{metric}_interval")


class SetScores(Scores, kw_only=True):
    """Under the decoding that was asked for, and under each that it is set beside."""

    by_source: dict[str, Rates]
    rows_left_out: int
    rows_trained_on: int
    trained_on: Scores | None = None
    """Of those rows, which are in no other score unless the set has no others."""
    rows_in_set: int | None = None
    plain: Scores | None = None
    """Without case and punctuation, where the references have any."""
    greedy: Scores | None = None
    against_greedy: Comparison | None = None
    offline: Scores | None = None
    against_offline: Comparison | None = None
    unboosted: Scores | None = None
    against_unboosted: Comparison | None = None

    @classmethod
    def from_json(cls, scores: Mapping[str, Any]) -> Self:
        """The fields for a model's other lookaheads are named after them."""
        names = [name for name in scores if name.startswith("lookahead_")]
        fields = [(n, Scores) for n in names] + [(f"against_{n}", Comparison) for n in names]
        widened: Any = msgspec.defstruct(cls.__name__, fields, bases=(cls,), kw_only=True)
        return msgspec.convert(scores, widened if names else cls)

    @property
    def rows_decoded(self) -> int:
        return self.rows + (self.trained_on.rows if self.trained_on else 0)

    def at_lookahead(self, lookahead_ms: int) -> Scores:
        return getattr(self, lookahead_name(lookahead_ms), self)


class Latency(Struct):
    lookahead_ms: int
    latency_ms: int


class Decoding(Struct, omit_defaults=True):
    """How the rows were decoded, with the values that dev chose."""

    strategy: str
    lm_weight: float | None = None
    insertion_bonus: float | None = None
    beam_size: int | None = None
    beam_size_token: int | None = None
    beam_threshold: float | None = None
    boosted_phrases: int = 0
    boost_weight: float | None = None
    streaming: bool = False
    lookahead_ms: int | None = None
    lookaheads: list[Latency] = []
    precision: str = "float32"
    """Of the model's matrix products, which follows the hardware."""


class ParentInfo(Struct, omit_defaults=True):
    """The model that was fine-tuned, and what the training took over from it."""

    model: str
    kind: str | None = None
    has_new_head: bool = False
    not_scored: str | None = None
    continued: str | None = None
    tokenizer: str | None = None
    tokenizer_reason: str = ""


class ModelCost(Struct):
    model: str
    weights: int
    audio_seconds_per_cpu_second: float


class EvaluationMetrics(StageMetrics, kw_only=True):
    primary_metric: str = msgspec.field(name="leading_rate")
    """`wer`, or `cer` for a language that is written without spaces."""
    decoding: Decoding
    dev: SetScores | None
    test: SetScores | None
    parent_domain: SetScores | None = None
    parent: ParentInfo | None = None
    student: ModelCost | None = None
    teacher: ModelCost | None = None
    model_file: str | None = None
    made_for_export: bool = False

    @classmethod
    def of(cls, artifact: Any) -> Self:
        metrics = super().of(artifact)
        whole = {split: SetScores.from_json(artifact.metrics[split]) for split in metrics.splits}
        return msgspec.structs.replace(metrics, **whole)

    @property
    def by_character(self) -> bool:
        return self.primary_metric == "cer"

    @property
    def splits(self) -> dict[str, SetScores]:
        """Of dev and test, those that have rows."""
        return {name: each for name, each in (("dev", self.dev), ("test", self.test)) if each}

    def primary(self, scores: Rates) -> float:
        return scores.rate(self.primary_metric)

    def variants(self, split: str) -> dict[str, Scores]:
        """A set's scores under each decoding that was tried, by label; the one asked for last."""
        scores, strategy = self.splits[split], self.decoding.strategy
        search = {"beam_lm": ["with LM"], "riva": ["Riva's decoder"]}.get(strategy, [])
        boosted = ["boosted"] if scores.boost else []
        streaming = ["streaming"] if scores.offline else []
        beside = [
            (["greedy"], scores.greedy),
            (search + streaming, scores.unboosted),
            (search + boosted, scores.offline),
        ]
        labelled = {", ".join([split, *label]): part for label, part in beside if label and part}
        return labelled | {", ".join([split, *search, *boosted, *streaming]): scores}

    def rates_by_latency(self) -> dict[str, dict[int, float]]:
        """The primary metric by set, and then by latency in milliseconds."""
        return {
            split: {
                each.latency_ms: self.primary(scores.at_lookahead(each.lookahead_ms))
                for each in self.decoding.lookaheads
            }
            for split, scores in self.splits.items()
        }


def lookahead_name(lookahead_ms: int) -> str:
    """Of the scores and transcripts at a lookahead other than the chosen one."""
    return f"lookahead_{lookahead_ms}ms"
