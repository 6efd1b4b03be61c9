"""The decoder that an export ships, and its scores."""

from dataclasses import dataclass

from asrflow.acoustic.settings import RIVA_PRUNING
from asrflow.base.console import TextTable
from asrflow.export.metrics import ServedRates, StreamedRates
from asrflow.export.settings import ExportSettings
from asrflow.scoring.evaluation import EvaluationMetrics, Scores, SetScores
from asrflow.scoring.evaluation_tables import latency_table


@dataclass(frozen=True)
class Served:
    settings: ExportSettings
    """With `auto` resolved, but for the precision."""
    evaluate: EvaluationMetrics | None = None
    """The run's own. None, like the next, where there is no dev or test set."""
    offline: EvaluationMetrics | None = None
    streaming: EvaluationMetrics | None = None

    @property
    def flashlight(self) -> dict[str, float] | None:
        if self.settings.decoder != "flashlight":
            return None
        return self.settings.flashlight.model_dump() | RIVA_PRUNING

    def rates(self) -> dict[str, ServedRates]:
        if (offline := self.offline) is None:
            return {}

        def unstreamed(scores: SetScores) -> tuple[int, float, float]:
            whole_rows = scores.offline or scores
            greedy = offline.primary(scores.greedy or whole_rows)
            return scores.rows, greedy, offline.primary(whole_rows)

        parts = {
            split: StreamedRates(*unstreamed(scores), offline.primary(scores))
            for split, scores in (self.streaming.splits if self.streaming else {}).items()
        }
        return {
            split: ServedRates(*unstreamed(scores), scores.rows_trained_on, parts.get(split))
            for split, scores in offline.splits.items()
        }

    def scores(self) -> dict[tuple[str, str], Scores]:
        """By set and decoding, all that the offline evaluation and the run's own have."""
        return {
            (split, label.partition(", ")[2] or "greedy"): scores
            for split in self.rates()
            for evaluation in filter(None, (self.evaluate, self.offline))
            for label, scores in evaluation.variants(split).items()
        }

    def latencies(self) -> TextTable | None:
        """From the run's own evaluation if that streams, since it has all rows."""
        tables = (latency_table(each) for each in (self.evaluate, self.streaming) if each)
        return next(filter(None, tables), None)
