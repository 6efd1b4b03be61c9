"""What `evaluate` prints."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice

from msgspec import to_builtins

from asrflow.base.console import format_rate, say, say_table, warn
from asrflow.base.files import read_json, read_json_lines
from asrflow.corpus.settings import PARENT_DOMAIN
from asrflow.pipeline.decoding.last_lm import describe_remembered, remembered_evaluation
from asrflow.pipeline.parents.vocabulary import tokenizer_line
from asrflow.scoring.evaluation import Decoding, EvaluationMetrics, ParentInfo, SetScores
from asrflow.scoring.evaluation_tables import (
    PLAIN_LABEL,
    latency_table,
    parent_table,
    phrase_table,
    teacher_table,
)
from asrflow.scoring.tables import format_analysis, format_comparison, format_groups, format_scores
from asrflow.store.artifact import Artifact
from asrflow.store.store import Store

_SHOWN_TRANSCRIPTS = 3


def headline(artifact: Artifact) -> str:
    metrics = EvaluationMetrics.of(artifact)
    name = metrics.primary_metric.upper()
    rates = [f"{s} {name} {format_rate(metrics.primary(x))}" for s, x in metrics.splits.items()]
    return ", ".join([*rates, "streaming"] if metrics.decoding.streaming else rates)


def summarise(artifact: Artifact) -> None:
    metrics = EvaluationMetrics.of(artifact)
    if not (splits := metrics.splits):
        say("There is no dev or test set to score. Give one with corpus.test=.")
        return
    lines = {label: part for split in splits for label, part in metrics.variants(split).items()}
    lines |= {f"{split}, {PLAIN_LABEL}": each.plain for split, each in splits.items() if each.plain}
    lines |= {f"{s}, rows trained on": x.trained_on for s, x in splits.items() if x.trained_on}
    say(format_scores("set", to_builtins(lines), metrics.by_character) + "\n")
    split, last = [*splits.items()][-1]
    if (weight := metrics.decoding.boost_weight) is not None:
        say(f"Phrases with no weight of their own were boosted by {weight:g}.")
    if metrics.decoding.lm_weight is not None:
        say(_describe_weights(metrics.decoding))
    for first, second, comparison in (
        ("offline decoding", "streaming", last.against_offline),
        ("decoding without boosting", "boosting", last.against_unboosted),
        ("greedy decoding", "the LM", last.against_greedy),
    ):
        if comparison:
            verdict = format_comparison(first, second, asdict(comparison), metrics.by_character)
            say(f"{split}: {verdict}\n")
            break
    for table in filter(
        None, (latency_table(metrics), phrase_table(metrics), teacher_table(metrics))
    ):
        say_table(*table)
    _summarise_parent(artifact, metrics)
    for name, scores in splits.items():
        if len(groups := to_builtins(scores.by_source)) > 1:
            say(format_groups(f"{name} by source", groups, metrics.by_character) + "\n")
    for record in islice(read_json_lines(artifact.path / f"{split}.jsonl"), _SHOWN_TRANSCRIPTS):
        say(f"  ref  {record['text']}\n  hyp  {record['pred_text']}\n")
    for split, scores in splits.items():
        _warn_of_caveats(artifact, split, scores)
    if "lm" in artifact.inputs:
        store = Store(artifact.path.parents[2])
        best = remembered_evaluation(store, artifact.content["model"])
        say(describe_remembered(store, best) + "\n")


def explain_errors(artifact: Artifact) -> None:
    """Where the errors are: on test, or on dev if there is no test set."""
    by_character = EvaluationMetrics.of(artifact).by_character
    path = artifact.path / "analysis.json"
    for split, analysis in list(read_json(path).items())[-1:]:
        if details := format_analysis(split, {**analysis, "by_source": {}}, by_character):
            say(f"{details}\n\nThe whole analysis: {path}")


def _describe_weights(decoding: Decoding) -> str:
    weight, bonus = decoding.lm_weight, decoding.insertion_bonus
    beam = f", beam {decoding.beam_size}" if decoding.beam_size else ""
    if decoding.strategy == "riva":
        return f"LM weight {weight:g}, word score {bonus:g}{beam}."
    if weight == bonus == 0:
        return "LM weight 0, insertion bonus 0: greedy decoding was not bettered on dev."
    return f"LM weight {weight:g}, insertion bonus {bonus:g}{beam}."


def _warn_of_caveats(artifact: Artifact, split: str, scores: SetScores) -> None:
    rows = scores.rows_in_set or scores.rows_decoded
    if (scored := scores.rows_decoded) < rows:
        say(f"{split}: decoding.max_seconds left {scored:,} of its {rows:,} rows to score.")
    if left_out := scores.rows_left_out:
        source = artifact.inputs.get(f"{split}_merge") or artifact.inputs["merge"]
        rejected = artifact.path.parents[1] / "merge" / source.key / "rejected.jsonl"
        warn(
            f"{left_out:,} of {left_out + rows:,} {split} rows could not be used and "
            f"were left out of the scores. They are listed in {rejected}."
        )
    _warn_of_leaks(artifact, split, scores)


def _warn_of_leaks(artifact: Artifact, name: str, scores: SetScores) -> None:
    if scores.rows_trained_on:
        rows = "rows of parent_domain.test" if name == PARENT_DOMAIN else f"{name} rows"
        effect = "they are left out of its score" if scores.trained_on else "the score flatters it"
        warn(
            f"the model or an ancestor was trained on the audio of {scores.rows_trained_on:,} of "
            f"the {scores.rows_decoded:,} {rows}, so {effect}. They are marked trained_on in "
            f"{artifact.path / name}.jsonl."
        )


def _summarise_parent(artifact: Artifact, metrics: EvaluationMetrics) -> None:
    """Whether fine-tuning helped, and what it cost."""
    domain, name = metrics.parent_domain, metrics.primary_metric.upper()
    if table := parent_table(metrics):
        say_table(*table)
    if domain and not domain.against_parent:
        say(f"parent_domain.test: greedy {name} {format_rate(metrics.primary(domain))}.\n")
    if metrics.parent:
        say("\n".join(_about_parent(metrics.parent)) + "\n")
    if domain:
        _warn_of_leaks(artifact, PARENT_DOMAIN, domain)
    forgot = domain.against_parent if domain else None
    if forgot and forgot.significant and forgot.difference > 0:
        say(
            f"Tuning cost {100 * forgot.difference:.2f} points in the parent's domain. To keep "
            "more, give such rows as parent_domain.train, or raise parent_domain.share.\n"
        )


def _about_parent(parent: ParentInfo) -> Iterator[str]:
    if parent.continued:
        yield f"This model continues {parent.model}: {parent.continued}."
    elif parent.not_scored:
        yield f"The parent is {parent.model}. It is not scored, as {parent.not_scored}."
    else:
        through = {"hybrid": ", scored through its CTC head", "transducer": ", a transducer"}
        yield f"The parent is {parent.model}{through.get(parent.kind or '', '')}."
    if parent.tokenizer:
        yield tokenizer_line(parent.tokenizer, parent.tokenizer_reason)
