"""For an export: its model scored as Riva is to serve it, offline and streaming."""

from collections.abc import Mapping
from typing import Any

from asrflow.config.compose import shipped_values
from asrflow.pipeline.decoding.searches import with_decoding
from asrflow.pipeline.evaluations import tuned_values
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.evaluate import prepare
from asrflow.scoring.evaluation import EvaluationMetrics
from asrflow.store.artifact import Artifact

_TUNED = ("lm_weight", "insertion_bonus", "beam_size")


def served_evaluations(
    run: Run,
    flashlight: bool,
    fixed: Mapping[str, Any] | None = None,
    streaming_seconds: float = 120.0,
) -> dict[str, Artifact]:
    """Under `offline` and, unless its seconds are 0, `streaming`: the labels for a job's inputs.

    `fixed` holds those of lm_weight, insertion_bonus and beam_size that dev is not to choose.
    """
    changes: dict[str, Any] = {"strategy": "riva" if flashlight else "greedy"}
    if flashlight and run.config.decoding.strategy != "riva":
        changes |= {name: shipped_values("decoding/riva")["decoding"][name] for name in _TUNED}
    changes |= {**(fixed or {}), "streaming": False, "max_seconds": None}
    if not flashlight:
        # Riva boosts words only in its flashlight decoder.
        changes["boost"] = None
    found = {"offline": _evaluation(run, "offline", changes)}
    if streaming_seconds:
        changes |= tuned_values(found["offline"]).as_settings() if flashlight else {}
        if weight := EvaluationMetrics.of(found["offline"]).decoding.boost_weight:
            changes["boost_weight"] = weight
        changes |= {"streaming": True, "max_seconds": float(streaming_seconds)}
        found["streaming"] = _evaluation(run, "streaming", changes)
    return found


def _evaluation(run: Run, label: str, changes: dict[str, Any]) -> Artifact:
    if label in run.given:
        return run.given[label]
    beside = with_decoding(run, **changes)
    return beside.obtain(prepare(beside, for_export=True))[0]
