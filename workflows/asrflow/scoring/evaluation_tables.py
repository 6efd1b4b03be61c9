"""An evaluation's tables, for the terminal, the report and the model card."""

from asrflow.base.console import format_rate
from asrflow.scoring.evaluation import EvaluationMetrics, Rates, Scores

PLAIN_LABEL = "no case or punctuation"

HeaderAndRows = tuple[list[str], list[list[str]]]


def with_interval(scores: Rates | None, metric: str) -> str:
    text = format_rate(scores.rate(metric) if scores else None)
    if isinstance(scores, Scores):
        low, high = scores.interval(metric)
        text += f" ({100 * low:.2f} to {100 * high:.2f})"
    return text


def latency_table(metrics: EvaluationMetrics) -> HeaderAndRows | None:
    """None unless a cache-aware model was streamed."""
    curves, rows = metrics.rates_by_latency(), []
    for each in metrics.decoding.lookaheads:
        mark = " (chosen)" if each.lookahead_ms == metrics.decoding.lookahead_ms else ""
        rates = (format_rate(curve[each.latency_ms]) for curve in curves.values())
        rows.append([f"{each.lookahead_ms} ms{mark}", f"{each.latency_ms} ms", *rates])
    columns = (f"{split} {metrics.primary_metric.upper()}" for split in curves)
    return (["lookahead", "latency", *columns], rows) if rows and curves else None


def phrase_table(metrics: EvaluationMetrics) -> HeaderAndRows | None:
    """None unless phrases were boosted."""
    rows = [
        [
            f"{split}, {label}",
            format_rate(boost.recall),
            *(f"{count:,}" for count in (boost.recognised, boost.said, boost.false_alarms)),
        ]
        for split, scores in metrics.splits.items()
        for label, part in (("not boosted", scores.unboosted), ("boosted", scores))
        if part and (boost := part.boost)
    ]
    header = ["boosted phrases", "recall", "recognised", "said", "false alarms"]
    return (header, rows) if rows else None


def teacher_table(metrics: EvaluationMetrics) -> HeaderAndRows | None:
    """None unless a student's teacher was scored."""
    if not (metrics.student and metrics.teacher):
        return None
    sets, name = metrics.splits, metrics.primary_metric.upper()
    students = [each.greedy or each for each in sets.values()]
    teachers = [each.teacher for each in sets.values() if each.teacher]
    rows = [
        [
            label,
            *(format_rate(metrics.primary(each)) for each in scores),
            f"{cost.weights / 1e6:,.1f}M",
            f"{cost.audio_seconds_per_cpu_second:,.0f}× real time",
        ]
        for label, scores, cost in (
            ("student", students, metrics.student),
            (f"teacher, {metrics.teacher.model}", teachers, metrics.teacher),
        )
    ]
    return ["greedy", *(f"{split} {name}" for split in sets), "weights", "on one core"], rows


def parent_table(metrics: EvaluationMetrics) -> HeaderAndRows | None:
    """None unless a fine-tuned model's parent was scored."""
    compared: dict[str, Scores | None] = {}
    for label, whole in {**metrics.splits, "parent_domain.test": metrics.parent_domain}.items():
        compared |= {label: whole, f"{label}, {PLAIN_LABEL}": whole.plain if whole else None}
    rows = []
    for label, scores in compared.items():
        if scores and scores.parent and (comparison := scores.against_parent):
            parent, difference = metrics.primary(scores.parent), comparison.difference
            verdict = "better" if difference < 0 else "worse"
            rows.append(
                [
                    label,
                    format_rate(parent),
                    format_rate(abs(parent + difference)),
                    f"{100 * difference:+.2f}",
                    " to ".join(f"{100 * end:+.2f}" for end in comparison.interval),
                    verdict if comparison.significant else "not significant",
                ]
            )
    title = f"greedy {metrics.primary_metric.upper()}"
    return ([title, "parent", "this model", "points", "95 % interval", ""], rows) if rows else None
