"""For a model card: the published model itself, its parents and its teachers."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from asrflow.acoustic.published.hub import repository_and_licence
from asrflow.corpus.metrics import MergeMetrics
from asrflow.data_engine.metrics import RowsMetrics
from asrflow.export.card import Credit
from asrflow.pipeline.evaluations import is_partial
from asrflow.pipeline.parents.parent import line_of_descent
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.stages.targets import TargetsMetrics
from asrflow.scoring.evaluation import EvaluationMetrics
from asrflow.store.artifact import Artifact
from asrflow.store.store import Store


def find_credits(store: Store, model: TrainedModel, scored: Artifact | None) -> list[Credit]:
    """`scored` is the model's own evaluation, whose sets the others' scores are from."""
    credits: dict[str, Credit] = {}
    for role, ref, digest in _contributors(store, model):
        name, licence = ref, "trained with asrflow"
        if not ref.startswith("train/"):
            repository, stated = repository_and_licence(ref, store.cache_dir)
            name = f"https://huggingface.co/{repository}" if repository else Path(ref).name
            licence = stated or "not recorded"
        if name not in credits:
            rates = _error_rates(store, digest, scored, role == "parent") if scored else {}
            credits[name] = Credit([role], name, licence, rates)
        elif role not in credits[name].roles:
            credits[name] = replace(credits[name], roles=[*credits[name].roles, role])
    return [*credits.values()]


def _contributors(store: Store, model: TrainedModel) -> Iterator[tuple[str, str, str | None]]:
    """Each one's role, REF and digest, back through the models that labelled its rows."""
    if not model.artifact:
        yield "original", str(model.path), model.digest
    for own, train in line_of_descent(store, model):
        labellers = {
            str(RowsMetrics.of(each).teacher): each.content["model"]
            for each in own.artifacts("label")
        }
        for made in (train, *own.ancestors(train)):
            if made.stage == "train" and (digest := made.content.get("init_from")):
                parent = made.inputs.get("init_from")
                role = "parent" if made == model.artifact else "ancestor"
                yield role, parent.label if parent else made.config["init_from"], digest
            if made.stage == "targets":
                yield "teacher", TargetsMetrics.of(made).teacher, made.content["teacher"]
            if made.stage == "merge":
                for teacher in MergeMetrics.of(made).train.teachers:
                    yield "teacher", teacher, labellers.get(teacher)


def _error_rates(
    store: Store, digest: str | None, scored: Artifact, is_parent: bool
) -> dict[str, float]:
    own, rates = EvaluationMetrics.of(scored), {}
    evaluations = [each for each in store.artifacts("evaluate") if each.content["model"] == digest]
    for split, scores in own.splits.items():
        found = [scores.parent] if is_parent and scores.parent else []
        found += [scores.teacher] if scores.teacher and scored.content["teacher"] == digest else []
        for each in evaluations:
            if each.content.get(split) == scored.content[split] and not is_partial(each):
                theirs = EvaluationMetrics.of(each).splits[split]
                found.append(theirs.greedy or theirs.offline or theirs)
        if found:
            rates[split] = own.primary(found[0])
    return rates
