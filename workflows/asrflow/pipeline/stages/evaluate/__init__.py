"""evaluate: a model's transcripts of dev and test, and their scores."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from asrflow.acoustic.decoding.batching import LONGEST_WHOLE_ROW_SECONDS
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json, read_json_lines
from asrflow.corpus.metrics import MergeMetrics
from asrflow.corpus.settings import PARENT_DOMAIN
from asrflow.io.rows import merged_manifest
from asrflow.pipeline.decoding.last_lm import remember
from asrflow.pipeline.decoding.latency import describe_lookaheads
from asrflow.pipeline.decoding.searches import SearchSources
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.held_out import HELD_OUT, merge_inputs, rows_left_out
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.evaluate.parent import DOMAIN_MERGE, PARENT, ScoredParent, domain_merge
from asrflow.pipeline.stages.evaluate.summary import explain_errors, headline, summarise
from asrflow.store.artifact import Artifact, Job, Metrics, job_key

VERSION = 2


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

        evaluation = Evaluation(config, model, merges, sources, run.store, parent, domain)
        return evaluation.build(folder)

    return Job("evaluate", VERSION, settings, content, build, inputs)


def _digest_labels(merge: Artifact, split: str) -> str:
    """What the scores are broken down by, which the split's own digest leaves out."""
    records = read_json_lines(merged_manifest(merge.path, split))
    labels = [(record.get("source"), record.get("speaker")) for record in records]
    return digest_json([labels, rows_left_out(merge, split)])


def _check_before_training(run: Run) -> None:
    if run.config.parent_domain.test:
        run.need("merge")  # which settles how the text is written
        domain_merge(run)


def _remember(run: Run, evaluation: Artifact) -> Artifact:
    if run.builds:
        remember(run.store, evaluation)
    return evaluation


STAGE = Stage(
    name="evaluate",
    description="score a trained model on dev and test",
    example="--from first corpus.test=other.json decoding=beam_lm",
    prepare=prepare,
    headline=headline,
    summarise=summarise,
    needs=("train",),
    needs_if={"lm": lambda config: config.decoding.uses_lm},
    settings=("decoding", "score_parent"),
    file_settings=("decoding.boost",),
    from_model=True,
    check_before_training=_check_before_training,
    refresh=_remember,
    explain=explain_errors,
)
