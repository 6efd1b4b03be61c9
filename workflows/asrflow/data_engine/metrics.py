"""What `align`, `label` and `audit` measure, and what is printed of it."""

from msgspec import Struct, field

from asrflow.base.console import format_seconds, say, say_table, short_path, warn
from asrflow.base.metrics import StageMetrics
from asrflow.corpus.metrics import amount
from asrflow.corpus.records import Broken
from asrflow.data_engine.records import REJECTED_FILE
from asrflow.store.artifact import Artifact


class Amount(Struct):
    rows: int
    hours: float
    words: int


class Origin(StageMetrics, kw_only=True):
    """What any stage says of the audio and the model that it read from outside the store."""

    audio_files: int = 0
    first_audio_files: list[str] = field(default_factory=list)
    model_file: str | None = None


class RowsMetrics(Origin):
    """The first three are of the rows that were kept."""

    rows: int
    hours: float
    words: int
    inputs: int
    hours_in: float
    rejected: dict[str, Amount]
    teacher: str | None = None
    min_score: float | None = None
    rows_trained_on: int | None = None


def headline(artifact: Artifact) -> str:
    metrics = RowsMetrics.of(artifact)
    kept, given = amount(metrics.rows, metrics.hours), format_seconds(3600 * metrics.hours_in)
    return f"{kept}, of {given} in {metrics.inputs:,} recordings"


def summarise(artifact: Artifact) -> RowsMetrics:
    metrics, rejected = RowsMetrics.of(artifact), short_path(artifact.path / REJECTED_FILE)
    amounts = {"kept": Amount(metrics.rows, metrics.hours, metrics.words), **metrics.rejected}
    table = [
        (what, f"{each.rows:,}", format_seconds(3600 * each.hours), f"{each.words:,}")
        for what, each in amounts.items()
    ]
    say_table(("", "rows", "audio", "words"), table)
    if broken := sum(each.rows for why, each in amounts.items() if why in tuple(Broken)):
        warn(f"{broken:,} of {metrics.inputs:,} recordings could not be used. See {rejected}.")
    if metrics.rows:
        say(f"Train on the rows with corpus.train='{{ref:{artifact.label}}}'")
    else:
        warn(f"no row was kept. {rejected} gives each segment's reason and score.")
    return metrics
