"""What a report shows, as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from asrflow.base.console import TextTable
from asrflow.corpus.metrics import SourceMetrics
from asrflow.io.rows import Row
from asrflow.report.limits import Limit


@dataclass(frozen=True)
class Mistake:
    split: str
    row: Row
    hypothesis: str
    errors: int
    length: int
    """Of the reference, in the unit that `errors` counts."""


@dataclass(frozen=True)
class SweepPoint:
    settings: dict[str, float | str]
    rate: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Sweep:
    name: str
    leaderboard: TextTable
    failures: Sequence[str]
    points: Sequence[SweepPoint]
    """One for each scored trial, best first."""


@dataclass
class Content:
    """A part that is empty is left out of the page."""

    title: str
    subtitle: str
    lineage: Any
    """A tree of nodes with `label`, `detail`, `names` and `inputs`."""
    by_character: bool = False
    figures: list[tuple[str, str, str]] = field(default_factory=list)
    """The headline: what, its value, and a remark."""
    limits: Sequence[Limit] = ()
    choices: TextTable | None = None
    sources: Sequence[SourceMetrics] = ()
    durations: dict[str, Sequence[float]] = field(default_factory=dict)
    tokenizer: TextTable | None = None
    tokenized_samples: Sequence[Sequence[str]] = ()
    history: Sequence[dict[str, float]] = ()
    scores: TextTable | None = None
    decoding: str = ""
    phrases: TextTable | None = None
    """The recall of boosted phrases, and their false alarms."""
    latencies: TextTable | None = None
    rates_by_latency: dict[str, dict[int, float]] = field(default_factory=dict)
    mistakes: Sequence[Mistake] = ()
    sweep: Sweep | None = None
