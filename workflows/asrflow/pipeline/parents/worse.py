"""A child with a new head can be far worse than its parent. It is then no command's default."""

from asrflow.base.console import format_rate
from asrflow.scoring.evaluation import EvaluationMetrics, Scores
from asrflow.store.artifact import Artifact
from asrflow.store.store import Store


def why_withheld(store: Store, train: Artifact) -> str | None:
    """None unless each evaluation on its own sets, with an LM or not, shows it to be worse."""
    own = [
        EvaluationMetrics.of(each)
        for each in store.artifacts("evaluate")
        if each.content["model"] == train.digest("model.nemo") and "parent" in each.content
        if each.content["dev"] == train.content["dev set"]
    ]
    losses = [_loss(metrics) for metrics in own]
    if not own or not (parent := own[-1].parent) or not parent.has_new_head or not all(losses):
        return None
    return (
        f"{train.label} has a new head, and is significantly worse than its parent: {losses[-1]}. "
        f"So no command takes it by default. Give --from {parent.model} for the parent, or "
        f"--from {train.label} for this model all the same."
    )


def _loss(metrics: EvaluationMetrics) -> str | None:
    for split, whole in metrics.splits.items():
        scores: Scores = whole.plain or whole
        if scores.parent and (test := scores.against_parent) and test.significant:
            own, parents = metrics.primary(scores), metrics.primary(scores.parent)
            if own > parents:
                name = metrics.primary_metric.upper()
                return f"a {split} {name} of {format_rate(own)} against {format_rate(parents)}"
    return None
