"""Whether a model is as good as `require` asks. That is in no key, so it is judged on every run."""

from collections.abc import Iterator
from dataclasses import replace

from asrflow.base.console import format_rate, warn
from asrflow.base.errors import UserError
from asrflow.corpus.leaks import find_trained_on
from asrflow.io.rows import merged_manifest, read_rows
from asrflow.pipeline.decoding.other_model import other_models_texts
from asrflow.pipeline.evaluations import scored_rows
from asrflow.pipeline.held_out import own_texts
from asrflow.pipeline.parents.parent import training_rows
from asrflow.pipeline.parents.worse import why_withheld
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import Run
from asrflow.scoring.bootstrap import Comparison, compare
from asrflow.scoring.errors import count_row
from asrflow.scoring.evaluation import EvaluationMetrics
from asrflow.scoring.writing import Rewriter
from asrflow.store.artifact import Artifact


def unmet_requirements(run: Run) -> list[str]:
    """Of a finished run. A model that it would not export is one."""
    unmet = [*_unmet_on_scores(run)] if "evaluate" in run.targets else []
    if "export" in run.targets and "export" not in run.results:
        unmet += filter(None, [why_withheld(run.store, run.need("train"))])
    return unmet


def check_requirements_ahead(run: Run) -> None:
    if (most := run.config.require.max_wer or 0) > 1:
        warn(f"require.max_wer={most:g} allows {format_rate(most)}. It is a fraction, such as 0.1.")
    _rival(run)


def _rival(run: Run) -> TrainedModel | None:
    ref = run.config.require.as_good_as
    return TrainedModel.named(run.store, ref, "require.as_good_as=") if ref else None


def _unmet_on_scores(run: Run) -> Iterator[str]:
    require, evaluation = run.config.require, run.need("evaluate")
    if require.max_wer is None and require.as_good_as is None:
        return
    if not (metrics := EvaluationMetrics.of(evaluation)).splits:
        raise UserError("require needs a set to score the model on. Give corpus.test=.")
    split, scores = [*metrics.splits.items()][-1]
    measure = f"{split} {metrics.primary_metric.upper()}"
    if require.max_wer is not None and (rate := metrics.primary(scores)) > require.max_wer:
        yield f"the {measure} is {format_rate(rate)}, above require.max_wer={require.max_wer:g}."
    if rival := _rival(run):
        found = _against(run, rival, evaluation, split)
        if found.significant and found.difference > 0:
            low, high = (100 * end for end in found.interval)
            yield (
                f"the greedy {measure} is {100 * found.difference:.2f} points above that of "
                f"require.as_good_as={require.as_good_as} (95 % interval: {low:.2f} to {high:.2f})."
            )


def _against(run: Run, rival: TrainedModel, evaluation: Artifact, split: str) -> Comparison:
    """Both decode greedily, the rows that neither was trained on."""
    merge = run.held_out(split)[split]
    by_id = {row.fields["audio_id"]: row for row in read_rows(merged_manifest(merge.path, split))}
    seen = find_trained_on([*by_id.values()], training_rows(run.store, rival))
    scored = scored_rows(evaluation, split)
    new = [each for each in scored if not each.get("trained_on") and each["audio_id"] not in seen]
    scored = new or scored
    rows = [replace(by_id[each["audio_id"]], text=each["text"]) for each in scored]
    theirs = other_models_texts(run, rival, rows, f"transcribing {split} with {rival.ref}")
    theirs = Rewriter(run.config.text, False, own_texts([merge]))(rows, theirs)
    ours = [each.get("greedy_text", each["pred_text"]) for each in scored]
    references = [row.text for row in rows]
    before, after = ([*map(count_row, references, texts)] for texts in (theirs, ours))
    return compare(before, after, EvaluationMetrics.of(evaluation).by_character)
