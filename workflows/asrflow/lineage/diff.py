"""How two artifacts differ, taking in what they were made from and how their models scored."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

from asrflow.base.console import warn
from asrflow.lineage.tree import evaluations_of, lineage_by_stage
from asrflow.pipeline.evaluations import SCORED_SPLITS, compare_evaluations, leading_rate
from asrflow.pipeline.graph import stages
from asrflow.store.artifact import Artifact
from asrflow.store.changes import Change, changes
from asrflow.store.store import Store


@dataclass(frozen=True)
class Differences:
    labels: tuple[str, str]
    parts: dict[str, list[Change]]
    """The `settings`, the digests of `data`, the `scores` and the `software`."""
    significance: dict[str, dict[str, Any]]
    """By split, the paired test of the two evaluations."""
    by_character: bool

    def as_json(self) -> dict[str, Any]:
        parts = {
            title: {change.key: {"a": change.old, "b": change.new} for change in part}
            for title, part in self.parts.items()
        }
        return {
            "a": self.labels[0],
            "b": self.labels[1],
            **parts,
            "significance": self.significance,
        }


def differences(store: Store, first: Artifact, second: Artifact) -> Differences:
    a, b = (lineage_by_stage(store, artifact) for artifact in (first, second))
    pairs = {stage: (a[stage], b[stage]) for stage in stages() if stage in a and stage in b}
    if scored := _most_alike(evaluations_of(store, first), evaluations_of(store, second)):
        pairs["evaluate"] = scored

    def gather(part: str) -> Iterator[Change]:
        for stage, pair in pairs.items():
            for change in changes(*(artifact.record[part] for artifact in pair)):
                if part == "settings":
                    yield change
                elif part == "content" or _is_main_figure(change):
                    yield Change(f"{stage}: {change.key}", change.old, change.new)

    parts = {
        "settings": list({change.key: change for change in gather("settings")}.values()),
        "data": list(gather("content")),
        "scores": list(gather("metrics")),
        "software": changes(_software(first), _software(second)),
    }
    significance = {}
    for split in SCORED_SPLITS if scored and scored[0].key != scored[1].key else ():
        a_scores, b_scores = map(store.checked, pairs["evaluate"])
        if comparison := compare_evaluations(a_scores, b_scores, split):
            significance[split] = asdict(comparison)
    by_character = bool(scored and leading_rate(scored[0]) == "cer")
    return Differences((first.label, second.label), parts, significance, by_character)


def _most_alike(
    firsts: list[Artifact], seconds: list[Artifact]
) -> tuple[Artifact, Artifact] | None:
    """One evaluation of each: with the same decoding if there is one, then on the same sets."""

    def unlikeness(pair: tuple[Artifact, Artifact]) -> tuple[bool, bool, int]:
        a, b = (evaluation.record for evaluation in pair)
        strategies = [_strategy(evaluation) for evaluation in pair]
        other_sets = sum(a["content"].get(s) != b["content"].get(s) for s in SCORED_SPLITS)
        return strategies[0] != strategies[1], a["settings"] != b["settings"], other_sets

    pair = min(product(firsts, seconds), key=unlikeness, default=None)
    if pair and unlikeness(pair)[0]:
        warn(
            f"A was scored with decoding={_strategy(pair[0])} and B with "
            f"decoding={_strategy(pair[1])}, so the scores are not like for like. "
            "`asrflow evaluate --from REF decoding=...` scores a model the other way."
        )
    return pair


def _strategy(evaluation: Artifact) -> str | None:
    return evaluation.record["settings"].get("decoding", {}).get("strategy")


def _is_main_figure(change: Change) -> bool:
    are_numbers = all(isinstance(value, int | float) for value in (change.old, change.new))
    return are_numbers and change.key.count(".") < 2


def _software(artifact: Artifact) -> dict[str, Any]:
    return {**artifact.record["packages"], "git": artifact.record["git"]}
