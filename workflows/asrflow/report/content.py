"""What a report shows, as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from asrflow.io.rows import Row
from asrflow.report.limits import Limit


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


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
    leaderboard: Table
    failures: Sequence[str]
    points: Sequence[SweepPoint]
    """One for each scored trial, best first."""


@dataclass(frozen=True)
class Latencies:
    table: Table
    rates: dict[str, dict[int, float]]
    """By set, and then by latency in milliseconds."""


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
    choices: Table | None = None
    sources: Sequence[dict[str, Any]] = ()
    """As in a merge's metrics."""
    durations: dict[str, Sequence[float]] = field(default_factory=dict)
    tokenizer: Table | None = None
    tokenized_samples: Sequence[Sequence[str]] = ()
    history: Sequence[dict[str, float]] = ()
    scores: Table | None = None
    decoding: str = ""
    phrases: Table | None = None
    """The recall of boosted phrases, and their false alarms."""
    latencies: Latencies | None = None
    mistakes: Sequence[Mistake] = ()
    sweep: Sweep | None = None
