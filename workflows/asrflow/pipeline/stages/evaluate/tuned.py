"""What the summary says of a fine-tuned model: whether tuning helped, and what it cost."""

from collections.abc import Iterator

from asrflow.base.console import format_rate, say, say_table, warn
from asrflow.corpus.settings import PARENT_DOMAIN
from asrflow.pipeline.held_out import HELD_OUT
from asrflow.pipeline.parents.vocabulary import tokenizer_line
from asrflow.store.artifact import Artifact, Metrics

PLAIN_LABEL = "no case or punctuation"


def parent_table(evaluation: Artifact) -> tuple[list[str], list[list[str]]]:
    """A header and rows. There are no rows unless the parent was scored."""
    rate = evaluation.metrics["leading_rate"]
    rows = []
    for label, scores in _compared(evaluation.metrics):
        parent, comparison = scores["parent"][rate], scores["against_parent"]
        low, high = (100 * end for end in comparison["interval"])
        verdict = "better" if comparison["difference"] < 0 else "worse"
        rows.append(
            [
                label,
                format_rate(parent),
                format_rate(abs(parent + comparison["difference"])),
                f"{100 * comparison['difference']:+.2f}",
                f"{low:+.2f} to {high:+.2f}",
                verdict if comparison["significant"] else "not significant",
            ]
        )
    header = [f"greedy {rate.upper()}", "parent", "this model", "points", "95 % interval", ""]
    return header, rows


def _compared(metrics: Metrics) -> Iterator[tuple[str, Metrics]]:
    for name in (*HELD_OUT, PARENT_DOMAIN):
        scores, label = metrics.get(name) or {}, name + ".test" * (name == PARENT_DOMAIN)
        if "against_parent" in scores:
            yield label, scores
            if "plain" in scores:
                yield f"{label}, {PLAIN_LABEL}", scores["plain"]


def summarise_parent(evaluation: Artifact) -> None:
    metrics, rate = evaluation.metrics, evaluation.metrics["leading_rate"]
    parent, domain = metrics.get("parent"), metrics.get(PARENT_DOMAIN)
    header, rows = parent_table(evaluation)
    if rows:
        say_table(header, rows)
    if domain and "against_parent" not in domain:
        say(f"parent_domain.test: greedy {rate.upper()} {format_rate(domain[rate])}.\n")
    if parent:
        say("\n".join(_about_parent(parent)) + "\n")
    if domain and domain["rows_trained_on"]:
        warn(
            f"the model or an ancestor was trained on the audio of {domain['rows_trained_on']:,} "
            f"of the {domain['rows']:,} rows of parent_domain.test, so they do not show fairly "
            f"what was forgotten. They are marked in {evaluation.path / PARENT_DOMAIN}.jsonl."
        )
    forgot = domain and domain.get("against_parent")
    if forgot and forgot["significant"] and forgot["difference"] > 0:
        say(
            f"Tuning cost {100 * forgot['difference']:.2f} points in the parent's domain. To keep "
            "more, give such rows as parent_domain.train, or raise parent_domain.share.\n"
        )


def _about_parent(parent: Metrics) -> Iterator[str]:
    if "continued" in parent:
        yield f"This model continues {parent['model']}: {parent['continued']}."
    elif reason := parent.get("not_scored"):
        yield f"The parent is {parent['model']}. It is not scored, as {reason}."
    else:
        through = {"hybrid": ", scored through its CTC head", "transducer": ", a transducer"}
        yield f"The parent is {parent['model']}{through.get(parent.get('kind', ''), '')}."
    if "tokenizer" in parent:
        yield tokenizer_line(parent["tokenizer"], parent["tokenizer_reason"])
