"""evaluate: a model's transcripts of dev and test, and their scores."""

from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from asrflow.acoustic.decoding.batching import LONGEST_WHOLE_ROW_SECONDS
from asrflow.base.console import format_rate, say, say_table, warn
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json, read_json, read_json_lines
from asrflow.corpus.metrics import MergeMetrics
from asrflow.corpus.settings import PARENT_DOMAIN
from asrflow.io.rows import merged_manifest
from asrflow.pipeline.decoding.last_lm import remember
from asrflow.pipeline.decoding.latency import describe_lookaheads, latency_table
from asrflow.pipeline.decoding.searches import SearchSources
from asrflow.pipeline.evaluations import score_variants
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.held_out import HELD_OUT, merge_inputs, rows_left_out
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.evaluate.parent import DOMAIN_MERGE, PARENT, ScoredParent, domain_merge
from asrflow.pipeline.stages.evaluate.tuned import PLAIN_LABEL, summarise_parent
from asrflow.scoring.tables import (
    format_analysis,
    format_comparison,
    format_groups,
    format_scores,
    phrase_table,
)
from asrflow.store.artifact import Artifact, Job, Metrics, job_key

VERSION = 2
_SHOWN_TRANSCRIPTS = 3
# What a summary tests its decoding against: the first of these that was scored.
_COMPARED = (
    ("offline", ("offline decoding", "streaming")),
    ("unboosted", ("decoding without boosting", "boosting")),
    ("greedy", ("greedy decoding", "the LM")),
)


def prepare(run: Run) -> Job:
    config, model = run.config, run.model
    if not (merges := run.held_out(*HELD_OUT)):
        raise UserError(f"there is no dev set to score {model.path} on. Give corpus.dev=.")
    settings: dict[str, Any] = {"decoding": config.decoding.keyed()}
    if lookaheads := describe_lookaheads(model, config.decoding):
        settings["cache_aware"] = lookaheads
    content = {"model": model.digest}
    inputs = merge_inputs(merges)
    for split, merge in merges.items():
        content[split] = MergeMetrics.of(merge).splits[split].digest
        content[f"{split} labels"] = _digest_labels(merge, split)
        if MergeMetrics.of(merge).splits[split].longest_seconds > LONGEST_WHOLE_ROW_SECONDS:
            settings["chunking"] = asdict(config.decoding.chunking)
    if model.artifact:
        inputs["train"] = model.artifact
    else:
        settings["text"] = config.text.keyed()
    if config.decoding.is_tuned and not MergeMetrics.of(merges["dev"]).dev.rows:
        raise UserError(
            f"decoding={config.decoding.strategy} chooses its weights on dev, and there is no dev "
            "set. Give corpus.dev=, or one number each for decoding.lm_weight, "
            "decoding.insertion_bonus and decoding.beam_size."
        )
    sources = SearchSources.of(run)
    inputs |= sources.inputs
    content |= sources.content
    if domain := domain_merge(run):
        inputs[DOMAIN_MERGE] = domain
        content[f"{PARENT_DOMAIN}.test"] = MergeMetrics.of(domain).test.digest
    parent, train = None, model.artifact
    if train and config.score_parent and (digest := train.content.get("init_from")):
        # Its file is needed only to build, so a finished evaluation outlasts it.
        key = job_key("evaluate", VERSION, settings, content | {PARENT: digest})
        if (parent := ScoredParent.find(run, train, key)) or run.store.peek("evaluate", key):
            content[PARENT] = digest

    def build(folder: Path) -> Metrics:
        from asrflow.pipeline.stages.evaluate.build import Evaluation

        return Evaluation(config, model, merges, sources, run.store, parent, domain).build(folder)

    return Job("evaluate", VERSION, settings, content, build, inputs)


def _digest_labels(merge: Artifact, split: str) -> str:
    """What the scores are broken down by, which the split's own digest leaves out."""
    records = read_json_lines(merged_manifest(merge.path, split))
    labels = [(record.get("source"), record.get("speaker")) for record in records]
    return digest_json([labels, rows_left_out(merge, split)])


def summarise(artifact: Artifact) -> None:
    metrics = artifact.metrics
    by_character = metrics["leading_rate"] == "cer"
    splits = {split: metrics[split] for split in HELD_OUT if metrics[split]}
    if not splits:
        say("There is no dev or test set to score. Give one with corpus.test=.")
        return
    lines = {label: part for s in splits for label, part in score_variants(artifact, s).items()}
    lines |= {f"{s}, {PLAIN_LABEL}": splits[s]["plain"] for s in splits if "plain" in splits[s]}
    say(format_scores("set", lines, by_character) + "\n")
    last_split, last = list(splits.items())[-1]
    if "lm_weight" in metrics["decoding"]:
        say(_describe_weights(metrics["decoding"]))
    if compared := next((pair for pair in _COMPARED if pair[0] in last), None):
        comparison = format_comparison(*compared[1], last[f"against_{compared[0]}"], by_character)
        say(f"{last_split}: {comparison}\n")
    if latencies := latency_table(metrics):
        say_table(*latencies)
    summarise_parent(artifact)
    if "boost" in last:
        say_table(*phrase_table(splits))
    if len(last["by_source"]) > 1:
        say(format_groups(f"{last_split} by source", last["by_source"], by_character) + "\n")
    for record in islice(
        read_json_lines(artifact.path / f"{last_split}.jsonl"), _SHOWN_TRANSCRIPTS
    ):
        say(f"  ref  {record['text']}\n  hyp  {record['pred_text']}\n")
    for split, scores in splits.items():
        _warn_of_caveats(artifact, split, scores)


def _explain_errors(artifact: Artifact) -> None:
    """Where the errors are: on test, or on dev if there is no test set."""
    by_character = artifact.metrics["leading_rate"] == "cer"
    path = artifact.path / "analysis.json"
    for split, analysis in list(read_json(path).items())[-1:]:
        if details := format_analysis(split, {**analysis, "by_source": {}}, by_character):
            say(f"{details}\n\nThe whole analysis: {path}")


def _describe_weights(decoding: dict[str, Any]) -> str:
    weight, bonus = decoding["lm_weight"], decoding["insertion_bonus"]
    beam = f", beam {decoding['beam_size']}" if "beam_size" in decoding else ""
    if decoding["strategy"] == "riva":
        return f"LM weight {weight:g}, word score {bonus:g}{beam}."
    if weight == bonus == 0:
        return "LM weight 0, insertion bonus 0: greedy decoding was not bettered on dev."
    return f"LM weight {weight:g}, insertion bonus {bonus:g}{beam}."


def _warn_of_caveats(artifact: Artifact, split: str, scores: Metrics) -> None:
    rows = scores.get("rows_in_set", scores["rows"])
    if scores["rows"] < rows:
        say(f"{split}: decoding.max_seconds left {scores['rows']:,} of its {rows:,} rows to score.")
    if left_out := scores["rows_left_out"]:
        source = artifact.inputs.get(f"{split}_merge") or artifact.inputs["merge"]
        rejected = artifact.path.parents[1] / "merge" / source.key / "rejected.jsonl"
        warn(
            f"{left_out:,} of {left_out + rows:,} {split} rows could not be used and "
            f"were left out of the scores. They are listed in {rejected}."
        )
    if trained_on := scores["rows_trained_on"]:
        or_ancestor = " or an ancestor" if PARENT in artifact.metrics else ""
        warn(
            f"the model{or_ancestor} was trained on the audio of {trained_on:,} of the "
            f"{scores['rows']:,} {split} rows, so this score flatters it. They are marked "
            f"trained_on in {artifact.path / split}.jsonl."
        )


def _check_before_training(run: Run) -> None:
    if run.config.parent_domain.test:
        run.need("merge")  # which settles how the text is written
        domain_merge(run)


def _remember(run: Run, evaluation: Artifact) -> Artifact:
    if run.builds:
        remember(run.store, evaluation)
    return evaluation


def _headline(evaluation: Artifact) -> str:
    rate, metrics = evaluation.metrics["leading_rate"], evaluation.metrics
    splits = (split for split in HELD_OUT if metrics[split])
    rates = [f"{s} {rate.upper()} {format_rate(metrics[s][rate])}" for s in splits]
    return ", ".join([*rates, "streaming"] if metrics["decoding"].get("streaming") else rates)


STAGE = Stage(
    name="evaluate",
    description="score a trained model on dev and test",
    example="--from first corpus.test=other.json decoding=beam_lm",
    prepare=prepare,
    headline=_headline,
    summarise=summarise,
    needs=("train",),
    needs_if={"lm": lambda config: config.decoding.uses_lm},
    settings=("decoding", "score_parent"),
    file_settings=("decoding.boost",),
    from_model=True,
    check_before_training=_check_before_training,
    refresh=_remember,
    explain=_explain_errors,
)
