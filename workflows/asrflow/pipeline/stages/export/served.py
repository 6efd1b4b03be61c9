"""The decoder that an export ships, and its scores."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from msgspec import to_builtins

from asrflow.acoustic.settings import RIVA_PRUNING, WIDEST_BEAM, SearchValues
from asrflow.base.console import format_rate
from asrflow.base.errors import UserError
from asrflow.base.settings import Choice
from asrflow.config.schema import Config
from asrflow.corpus.metrics import MergeMetrics
from asrflow.export.settings import UNTUNED, ExportSettings, FlashlightSettings
from asrflow.lm.metrics import LmMetrics
from asrflow.pipeline.evaluations import tuned_values
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.evaluate.served import served_evaluations
from asrflow.scoring.evaluation import EvaluationMetrics, SetScores
from asrflow.scoring.evaluation_tables import latency_table
from asrflow.store.artifact import Artifact, Metrics

# From Riva's names to those of `decoding`.
_DECODING_KEYS = {
    "lm_weight": "lm_weight",
    "word_insertion_score": "insertion_bonus",
    "beam_size": "beam_size",
}


@dataclass(frozen=True)
class Served:
    settings: ExportSettings
    """With the flashlight decoder's values, if that is the decoder."""
    choices: list[Choice]
    evaluations: dict[str, Artifact]
    """Of `evaluate`, `offline` and `streaming`, those that could be made."""
    is_untuned: bool

    @classmethod
    def of(cls, run: Run, settings: ExportSettings, merges: Mapping[str, Artifact]) -> Self:
        sets = {
            split for split, merge in merges.items() if MergeMetrics.of(merge).splits[split].rows
        }
        is_flashlight, decoding = settings.decoder == "flashlight", run.config.decoding
        values = settings.flashlight.model_dump() if is_flashlight else {}
        to_choose = [name for name, value in values.items() if value == "auto"]
        reason, is_untuned = "as decoding=riva has it", False
        if to_choose and decoding.strategy == "riva" and not decoding.is_tuned:
            values |= _by_riva_name(decoding.weight_grid[0], to_choose)
        elif to_choose and "dev" not in sets:
            values |= {name: UNTUNED[name] for name in to_choose}
            reason, is_untuned = "NVIDIA's value, as there is no dev set to tune on", True
        evaluations = {}
        if sets:
            if values.get("beam_size", "auto") != "auto" and values["beam_size"] > WIDEST_BEAM:
                raise UserError(
                    f"export.flashlight.beam_size can be scored up to {WIDEST_BEAM}. Lower it; a "
                    "wider beam can be given to the build scripts as an argument."
                )
            fixed = {_DECODING_KEYS[name]: v for name, v in values.items() if v != "auto"}
            evaluations = served_evaluations(run, is_flashlight, fixed, settings.streaming_seconds)
            evaluations["evaluate"] = _own_evaluation(run) or evaluations["offline"]
            if is_flashlight:
                values |= _by_riva_name(tuned_values(evaluations["offline"]), to_choose)
        if is_flashlight:
            settings = settings.model_copy(update={"flashlight": FlashlightSettings(**values)})
        choices = [Choice(f"export.flashlight.{name}", values[name], reason) for name in to_choose]
        return cls(settings, choices, evaluations, is_untuned)

    @property
    def flashlight(self) -> dict[str, float] | None:
        if self.settings.decoder != "flashlight":
            return None
        return self.settings.flashlight.model_dump() | RIVA_PRUNING

    def metrics(self) -> Metrics:
        offline = self._measured("offline")
        return {
            "flashlight": self.flashlight,
            "leading_rate": offline.primary_metric if offline else None,
            "served": {split: self._rates(split) for split in self._splits()},
        }

    def scores(self) -> dict[tuple[str, str], Metrics]:
        """By set and decoding, all that the offline evaluation and the run's own have."""
        return {
            (split, label.partition(", ")[2] or "greedy"): to_builtins(scores)
            for split in self._splits()
            for evaluation in (self.evaluations["evaluate"], self.evaluations["offline"])
            for label, scores in EvaluationMetrics.of(evaluation).variants(split).items()
        }

    def latencies(self) -> tuple[list[str], list[list[str]]] | None:
        """From the run's own evaluation if that streams, since it has all rows."""
        found = (self._measured(label) for label in ("evaluate", "streaming"))
        return next(filter(None, (latency_table(each) for each in found if each)), None)

    def warnings(self, missing_words: float | None) -> Iterator[str]:
        if self.is_untuned:
            yield "the decoder's weights are not tuned to this model. Give corpus.dev= for that."
        dev = self._rates("dev") if "dev" in self._splits() else None
        if dev and dev["offline"] > dev["greedy"]:
            yield (
                f"Riva's flashlight decoder gets {format_rate(dev['offline'])} of dev wrong, and "
                f"greedy decoding {format_rate(dev['greedy'])}. It writes only the lexicon's "
                f"words, which lacks {format_rate(missing_words)} of those in dev. Add text with "
                "lm.text=, or use export.decoder=greedy."
            )

    def _measured(self, label: str) -> EvaluationMetrics | None:
        return EvaluationMetrics.of(self.evaluations[label]) if label in self.evaluations else None

    def _splits(self) -> list[str]:
        return [*offline.splits] if (offline := self._measured("offline")) else []

    def _rates(self, split: str) -> Metrics:
        offline = EvaluationMetrics.of(self.evaluations["offline"])
        whole, streaming = offline.splits[split], self._measured("streaming")

        def rates(scores: SetScores) -> Metrics:
            unstreamed = scores.offline or scores
            greedy = offline.primary(scores.greedy or unstreamed)
            return {"rows": scores.rows, "greedy": greedy, "offline": offline.primary(unstreamed)}

        part = streaming.splits.get(split) if streaming else None
        return rates(whole) | {
            "rows_trained_on": whole.rows_trained_on,
            "part": rates(part) | {"streaming": offline.primary(part)} if part else None,
        }


def spoken_language(config: Config) -> str | None:
    code = config.export.language_code
    return config.text.language or (None if code == "auto" else code)


def _by_riva_name(values: SearchValues, names: list[str]) -> dict[str, Any]:
    return {name: asdict(values)[_DECODING_KEYS[name]] for name in names}


def _own_evaluation(run: Run) -> Artifact | None:
    """As the run's `decoding` asks, unless that needs a subword LM beside the user's word LM."""
    if run.config.decoding.strategy == "beam_lm" and not LmMetrics.of(run.need("lm")).tokens:
        return None
    return run.need("evaluate")
