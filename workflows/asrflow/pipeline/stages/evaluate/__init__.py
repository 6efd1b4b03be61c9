"""evaluate: a model's transcripts of dev and test, and their scores."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

from asrflow.acoustic.decoding.batching import LONGEST_WHOLE_ROW_SECONDS
from asrflow.base.console import warn
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json, read_json_lines
from asrflow.corpus.metrics import MergeMetrics
from asrflow.corpus.settings import PARENT_DOMAIN
from asrflow.io.rows import merged_manifest
from asrflow.pipeline.decoding.last_lm import mark_as_asked_for
from asrflow.pipeline.decoding.searches import SearchSources, describe_lookaheads
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.held_out import HELD_OUT, merge_inputs, own_texts, rows_left_out
from asrflow.pipeline.parents.parent import named_file
from asrflow.pipeline.requirements import check_requirements_ahead
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages.evaluate.build import Evaluation
from asrflow.pipeline.stages.evaluate.parent import DOMAIN_MERGE, describe_parent, domain_merge
from asrflow.pipeline.stages.evaluate.summary import explain_errors, headline, summarise
from asrflow.pipeline.stages.evaluate.teacher import teacher_to_score
from asrflow.scoring.sets import PARENT, TEACHER
from asrflow.store.artifact import Artifact, Job, job_key

VERSION = 3


def prepare(run: Run, for_export: bool = False) -> Job:
    config, model = run.config, run.model
    if not (merges := run.held_out(*HELD_OUT)):
        raise UserError(f"there is no dev set to score {model.path} on. Give corpus.dev=.")
    settings: dict[str, Any] = {"decoding": config.decoding.keyed()}
    if lookaheads := describe_lookaheads(model, config.decoding):
        settings["cache_aware"] = lookaheads
    content = {"model": model.digest}
    inputs = merge_inputs(merges)
    for split, merge in merges.items():
        measured = MergeMetrics.of(merge).splits[split]
        content[split] = measured.digest
        content[f"{split} labels"] = _digest_labels(merge, split)
        if measured.longest_seconds > LONGEST_WHOLE_ROW_SECONDS:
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
    sets = {split: (merge, split) for split, merge in merges.items()}
    if domain := domain_merge(run):
        inputs[DOMAIN_MERGE], sets[PARENT_DOMAIN] = domain, (domain, "test")
        content[f"{PARENT_DOMAIN}.test"] = MergeMetrics.of(domain).test.digest
    if texts := own_texts(merge for merge, _ in sets.values()):
        settings["source_text"] = texts
    if teacher := teacher_to_score(run):
        content[TEACHER] = teacher.digest
    parent, train = None, model.artifact
    if train and config.score_parent and (digest := train.content.get("init_from")):
        # Its file is needed only to build, so a finished evaluation outlasts it.
        key = job_key("evaluate", VERSION, settings, content | {PARENT: digest})
        if (parent := named_file(run.store, train)) or run.store.peek("evaluate", key):
            content[PARENT] = digest
        elif run.builds and (gone := describe_parent(train)):
            warn(
                f"the parent, {gone.model}, is gone or has changed, so it is not scored. Put it "
                "back, or set score_parent=false."
            )
    key = job_key("evaluate", VERSION, settings, content)
    build = Evaluation(run, sets, sources, parent, teacher, for_export, key).build
    job = Job("evaluate", VERSION, settings, content, build, inputs)
    if sources.lm and not for_export:
        return replace(job, after_publishing=partial(mark_as_asked_for, run.store, job.key))
    return job


def _digest_labels(merge: Artifact, split: str) -> str:
    """What the scores are broken down by, which the split's own digest leaves out."""
    records = read_json_lines(merged_manifest(merge.path, split))
    labels = [(record.get("source"), record.get("speaker")) for record in records]
    return digest_json([labels, rows_left_out(merge, split)])


def _check_before_training(run: Run) -> None:
    check_requirements_ahead(run)
    if run.config.parent_domain.test:
        run.need("merge")  # which settles how the text is written
        domain_merge(run)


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
    explain=explain_errors,
)
