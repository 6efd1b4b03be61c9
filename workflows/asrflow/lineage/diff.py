"""How two artifacts differ, taking in what they were made from and how their models scored."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

from asrflow.acoustic.published.hub import model_digest
from asrflow.base.console import warn
from asrflow.base.errors import UserError
from asrflow.lineage.tree import evaluations_of, lineage_by_stage
from asrflow.pipeline.evaluations import compare_evaluations, describe_decoding, is_partial
from asrflow.pipeline.graph import stages
from asrflow.pipeline.held_out import HELD_OUT
from asrflow.pipeline.refs import resolve_ref
from asrflow.scoring.evaluation import EvaluationMetrics
from asrflow.store.artifact import Artifact
from asrflow.store.changes import Change, changes
from asrflow.store.refs import resolve
from asrflow.store.store import Store


@dataclass(frozen=True)
class Differences:
    labels: tuple[str, str]
    parts: dict[str, list[Change]]
    """The `settings`, the digests of `data`, the `scores` and the `software`."""
    significance: dict[str, dict[str, Any]]
    """By split, the paired test of the two evaluations."""
    by_character: bool
    decodings: dict[str, str]
    """How `a` and `b` were scored; empty unless both were."""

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
            "decoding": self.decodings,
        }


def differences(store: Store, first_ref: str, second_ref: str) -> Differences:
    """A model from elsewhere has no artifact, so its evaluation stands for it."""
    (first, firsts), (second, seconds) = (_find(store, ref) for ref in (first_ref, second_ref))
    scored = _most_alike(store, firsts, seconds)
    first = scored[0] if scored and first in firsts else first
    second = scored[1] if scored and second in seconds else second
    a, b = (lineage_by_stage(store, artifact) for artifact in (first, second))
    pairs = {stage: (a[stage], b[stage]) for stage in stages() if stage in a and stage in b}
    decodings = {}
    if scored:
        pairs["evaluate"] = scored
        decodings = {"a": describe_decoding(store, scored[0])}
        decodings["b"] = describe_decoding(store, scored[1])
        if decodings["a"] != decodings["b"]:
            warn(
                f"A was scored with {decodings['a']} and B with {decodings['b']}, so the scores "
                "are not like for like. `asrflow evaluate --from REF decoding=...` scores a model "
                "the other way."
            )

    def gather(part: str) -> Iterator[Change]:
        for stage, pair in pairs.items():
            for change in changes(*(getattr(artifact, part) for artifact in pair)):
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
    for split in HELD_OUT if scored and scored[0].key != scored[1].key else ():
        a_scores, b_scores = map(store.checked, pairs["evaluate"])
        if comparison := compare_evaluations(a_scores, b_scores, split):
            significance[split] = asdict(comparison)
    if scored and scored[0].key != scored[1].key and not significance:
        warn("A and B were scored on no set with the same references, so there is no paired test.")
    by_character = bool(scored and EvaluationMetrics.of(scored[0]).by_character)
    return Differences((first.label, second.label), parts, significance, by_character, decodings)


def _find(store: Store, ref: str) -> tuple[Artifact, list[Artifact]]:
    """With its evaluations, the likeliest to be meant first."""
    try:
        artifact = resolve(store, ref)
        return artifact, evaluations_of(store, artifact)
    except UserError:
        if not isinstance(path := resolve_ref(store, ref, "train", "", downloads=False), Path):
            raise
    digest = model_digest(path) if path.exists() else None
    found = [each for each in store.artifacts("evaluate") if each.content["model"] == digest][::-1]
    if not found:
        raise UserError(
            f"{store.root} has no record of {ref}. Score it first, with `asrflow evaluate --from "
            f"{ref} corpus.test=FILE`, or name the workspace that has one with root=DIR."
        )
    return found[0], found


def _most_alike(
    store: Store, firsts: list[Artifact], seconds: list[Artifact]
) -> tuple[Artifact, Artifact] | None:
    """One evaluation of each: with the same decoding if there is one, then on the same sets."""
    decodings = {each.key: describe_decoding(store, each) for each in (*firsts, *seconds)}

    def unlikeness(pair: tuple[Artifact, Artifact]) -> tuple[bool, bool, int, bool]:
        a, b = pair
        return (
            decodings[a.key] != decodings[b.key],
            any(map(is_partial, pair)),
            sum(a.content.get(split) != b.content.get(split) for split in HELD_OUT),
            a.settings != b.settings,
        )

    return min(product(firsts, seconds), key=unlikeness, default=None)


def _is_main_figure(change: Change) -> bool:
    are_numbers = all(isinstance(value, int | float) for value in (change.old, change.new))
    return are_numbers and change.key.count(".") < 2


def _software(artifact: Artifact) -> dict[str, Any]:
    return {**artifact.packages, "git": artifact.git and asdict(artifact.git)}
