"""What a merge and its shards measure."""

from collections import Counter
from typing import Any

from msgspec import Struct, field

from asrflow.base.console import format_seconds
from asrflow.base.metrics import StageMetrics
from asrflow.text.unspelt import Unspelt


class SplitMetrics(Struct, kw_only=True):
    rows: int
    hours: float
    words: int
    empty_rows: int = 0
    characters: int
    alphabet: str
    longest_seconds: float
    speakers: int
    model_labelled: int = 0
    teachers: dict[str, int] = {}
    digest: str
    """Of the rows' audio and text, in order. Paths play no part."""
    text_digest: str


class HeldOutMetrics(SplitMetrics, kw_only=True):
    """With what makes the split easier or harder than unseen speech."""

    shared_speakers: int
    shared_sentences: int
    unseen_characters: str


class SourceMetrics(Struct, kw_only=True):
    name: str
    split: str
    path: str
    format: str
    weight: float | None
    text: dict[str, Any] | None = None
    rows_in: int
    rows: int = 0
    """Those that were kept, in whichever split."""
    hours: float = 0.0
    rejected: dict[str, int] = {}
    moved_to_dev: int = 0
    moved_to_test: int = 0
    converted: int = 0
    corrected_durations: int = 0
    cancelled_mixes: int = 0
    bandwidth_hz: int | None = None
    narrow_band: float = 0.0
    """The share of the sampled rows that have a telephone's bandwidth."""


class MergeMetrics(StageMetrics, kw_only=True, omit_defaults=False):
    train: SplitMetrics
    dev: HeldOutMetrics
    test: HeldOutMetrics
    rejected: int
    corrected_durations: int
    cancelled_mixes: int = 0
    dev_cut_by: str | None = None
    """`speaker` or `row`, where the split was cut from train."""
    test_cut_by: str | None = None
    sources: list[SourceMetrics]
    unspelt: Unspelt = field(default_factory=Unspelt)
    removed_tags: int = 0
    commonest_tags: dict[str, int] = field(default_factory=dict)

    @property
    def splits(self) -> dict[str, SplitMetrics]:
        return {"train": self.train, "dev": self.dev, "test": self.test}

    def sources_of(self, split: str) -> list[SourceMetrics]:
        return [source for source in self.sources if source.split == split]

    @property
    def own_texts(self) -> dict[str, dict[str, Any] | None]:
        """By name, each source's own `text`. A row that was cut from train keeps its source."""
        return {source.name: source.text for source in self.sources}

    def reasons(self) -> Counter[str]:
        """How many rows were left out for each."""
        return sum((Counter(source.rejected) for source in self.sources), Counter())


class ShardMetrics(StageMetrics):
    shards: int
    rows: int
    hours: float
    bytes: int


def amount(rows: int, hours: float) -> str:
    return f"{rows:,} rows, {format_seconds(3600 * hours)}"
