"""The HTML report: choosing its subject, and gathering its content from the store."""

import heapq
from array import array
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asrflow.acoustic.decoding.batching import bounded_part
from asrflow.base.console import format_rate, format_seconds
from asrflow.base.errors import UserError
from asrflow.base.files import read_json_lines
from asrflow.base.outputs import OutputFiles
from asrflow.corpus.metrics import MergeMetrics, SourceMetrics
from asrflow.io.rows import merged_manifest, read_rows
from asrflow.lineage.tree import evaluation_of, lineage_by_stage, lineage_tree
from asrflow.pipeline.evaluations import describe_decoding, scored_rows
from asrflow.report import charts
from asrflow.report.diagnosis import model_limits
from asrflow.report.page import Mistake, render
from asrflow.scoring.errors import count_row
from asrflow.scoring.evaluation import EvaluationMetrics, Rates
from asrflow.scoring.evaluation_tables import latency_table, phrase_table, with_interval
from asrflow.store.artifact import Artifact
from asrflow.store.changes import format_value
from asrflow.store.refs import LATEST, resolve
from asrflow.store.store import Store
from asrflow.sweep.leaderboard import (
    SWEEP_FILE,
    Leaderboard,
    leaderboard_table,
    newest_sweep,
    read_leaderboard,
)
from asrflow.tokenizer.metrics import TokenizerMetrics

MISTAKES_FOR_EACH_SET = 10

Values = dict[str, Any]
"""What `report.html`, or one of its sections, shows."""


def write_report(store: Store, ref: str | None, output: Path | None, force: bool) -> dict[str, Any]:
    output = (output or store.root / "report.html").absolute()
    if output.is_dir() or output.resolve().is_relative_to(store.folder.resolve()):
        raise UserError(f"--output {output}: name a file, outside {store.folder}.")
    outputs = OutputFiles(store.root / "cache", force)
    outputs.check(output)
    artifact, sweep = _subject(store, ref)
    values = _about_either(store, artifact, sweep)
    outputs.write(output, render("report.html", **values))
    limits = [asdict(limit) for limit in values.get("limits", ())]
    return {"path": str(output), "sweep": sweep and str(sweep), "limits": limits}


def _subject(store: Store, ref: str | None) -> tuple[Artifact | None, Path | None]:
    for folder in (Path(ref), store.root / "sweeps" / ref) if ref else ():
        if (folder / SWEEP_FILE).is_file():
            return None, folder.absolute()
    artifact = resolve(store, ref or LATEST)
    if ref is None and (sweep := newest_sweep(store.root, artifact, or_later=True)):
        return None, sweep
    return artifact, newest_sweep(store.root, artifact)


def _about_either(store: Store, artifact: Artifact | None, sweep: Path | None) -> Values:
    """About an artifact, a sweep or both. A sweep alone is shown with its best trial."""
    board = read_leaderboard(sweep, store) if sweep else None
    values: Values = {"title": "No trial finished", "subtitle": ""}
    if artifact:
        values = _about(store, artifact)
    elif board and board.entries and board.entries[0].error is None:
        values = _about(store, board.entries[0].artifacts[board.targets[-1]])
        values["title"] += f": best of {len(board.entries):,} trials"
    return values | {"sweep": _sweep(board)} if board else values


def _about(store: Store, artifact: Artifact) -> Values:
    stages = lineage_by_stage(store, artifact)
    if evaluation := evaluation_of(store, artifact):
        stages["evaluate"] = evaluation
    stages = {stage: store.checked(each) for stage, each in stages.items()}
    subject = stages.get("train", artifact)
    scored = evaluation if evaluation and artifact is subject else artifact
    values: Values = {
        "title": ", ".join(store.named().get(subject.label, [])) or subject.label,
        "subtitle": f"{subject.label}, built {subject.created[:16].replace('T', ' ')} UTC",
        "figures": list(_figures(stages)),
        "lineage": lineage_tree(store, scored),
    }
    if "evaluate" in stages and EvaluationMetrics.of(stages["evaluate"]).splits:
        values["scores"] = _scores(store, stages["evaluate"])
    if "merge" in stages:
        values["corpus"] = _corpus(stages["merge"])
    if "tokenizer" in stages:
        values["tokenizer"] = _tokenizer(stages["tokenizer"], stages.get("merge"))
    if "train" in stages:
        values["training"] = _training(stages["train"], stages.get("tokenizer"))
        values["limits"] = model_limits(store, stages["train"])
    return values


def _figures(stages: dict[str, Artifact]) -> Iterator[tuple[str, str, str]]:
    """The headline: what, its value, and a remark."""
    if "evaluate" in stages:
        scored = EvaluationMetrics.of(stages["evaluate"])
        for split, scores in scored.splits.items():
            low, high = scores.interval(scored.primary_metric)
            remark = f"95 % interval: {100 * low:.1f} to {100 * high:.1f}"
            title = f"{split} {scored.primary_metric.upper()}"
            yield title, format_rate(scored.primary(scores)), remark
    if "merge" in stages and (merged := MergeMetrics.of(stages["merge"])).train.rows:
        remark = f"{merged.train.rows:,} rows; {merged.rejected:,} lost"
        yield "training audio", format_seconds(3600 * merged.train.hours), remark
    if "tokenizer" in stages:
        tokenizer = TokenizerMetrics.of(stages["tokenizer"])
        yield "tokenizer", f"{tokenizer.vocab_size:,} pieces", tokenizer.kind
    if "train" in stages:
        trained = stages["train"].metrics
        remark = f"{trained['steps']:,} steps in {format_seconds(trained['training_seconds'])}"
        yield "parameters", f"{trained['parameters'] / 1e6:.3g} M", remark


def _scores(store: Store, evaluation: Artifact) -> Values:
    metrics = EvaluationMetrics.of(evaluation)
    rows, mistakes = [], []
    for split, scores in metrics.splits.items():
        parts: dict[str, Rates] = dict(reversed(metrics.variants(split).items()))
        if len(scores.by_source) > 1:
            parts |= {f"{split}: {name}": part for name, part in scores.by_source.items()}
        rows += [_score_row(name, part) for name, part in parts.items()]
        mistakes += _worst_rows(store, evaluation, split, metrics.by_character)
    header = ("set", "WER (95 % interval)", "CER", "words", "substituted", "deleted", "inserted")
    latencies, rate_name = latency_table(metrics), metrics.primary_metric.upper()
    return {
        "decoding": describe_decoding(store, evaluation),
        "table": (header, rows),
        "phrases": phrase_table(metrics),
        "latencies": latencies,
        "chart": latencies and charts.rate_against_latency(metrics.rates_by_latency(), rate_name),
        "mistakes": mistakes,
        "by_character": metrics.by_character,
    }


def _score_row(name: str, scores: Rates) -> list[str]:
    counts = (scores.words, scores.substitutions, scores.deletions, scores.insertions)
    rates = (with_interval(scores, "wer"), with_interval(scores, "cer"))
    return [name, *rates, *(f"{count:,}" for count in counts)]


def _worst_rows(
    store: Store, evaluation: Artifact, split: str, by_character: bool
) -> list[Mistake]:
    # The merge knows where the audio is now, also in a workspace that has moved.
    label = f"{split}_merge" if f"{split}_merge" in evaluation.inputs else "merge"
    whole = list(read_rows(merged_manifest(store.input_of(evaluation, label).path, split)))
    rows = bounded_part(whole, evaluation.settings["decoding"].get("max_seconds"))
    mistakes = []
    for row, scored in zip(rows, scored_rows(evaluation, split), strict=True):
        counts = count_row(row.text, scored["pred_text"])
        errors, length = counts.errors, counts.words
        if by_character:
            errors, length = counts.character_errors, counts.characters
        if errors:
            mistakes.append(Mistake(split, row, scored["pred_text"], errors, length))
    return heapq.nlargest(MISTAKES_FOR_EACH_SET, mistakes, lambda m: (m.errors, -m.length))


def _corpus(merge: Artifact) -> Values:
    metrics = MergeMetrics.of(merge)
    durations = {
        name: array("f", (row.duration for row in read_rows(merged_manifest(merge.path, name))))
        for name, split in metrics.splits.items()
        if split.rows
    }
    header = ("source", "set", "audio", "rows read", "kept", "lost", "why")
    return {
        "table": (header, [*map(_source_row, metrics.sources)]),
        "charts": [charts.hours_by_source(metrics.sources), charts.duration_histogram(durations)],
    }


def _source_row(source: SourceMetrics) -> list[str]:
    counts = (f"{n:,}" for n in (source.rows_in, source.rows, sum(source.rejected.values())))
    why = "; ".join(f"{count:,} {reason}" for reason, count in source.rejected.items())
    return [source.name, source.split, format_seconds(3600 * source.hours), *counts, why]


def _tokenizer(tokenizer: Artifact, merge: Artifact | None) -> Values:
    metrics = TokenizerMetrics.of(tokenizer)
    rows = []
    for split, fit in metrics.fits.items():
        is_current = merge is None or fit.digest == MergeMetrics.of(merge).splits[split].digest
        rows.append(
            (
                split if is_current else f"{split}, as it was when the tokenizer was built",
                f"{fit.pieces_per_word:.2f}",
                f"{fit.pieces_per_second:.1f}",
                format_rate(fit.unknown_rate),
                f"{fit.changed_rows:,}",
                ", ".join(f"{n:,} at {factor}×" for factor, n in fit.unalignable_rows.items()),
            )
        )
    header = ("set", "pieces a word", "pieces a second", "unknown", "rows altered")
    return {"table": ((*header, "rows too long for CTC"), rows), "samples": metrics.train.samples}


def _training(train: Artifact, tokenizer: Artifact | None) -> Values:
    choices = [c for made in (tokenizer, train) if made for c in made.choices]
    rows = [(choice.key, format_value(choice.value), choice.reason) for choice in choices]
    return {
        "charts": charts.training_curves(list(read_json_lines(train.path / "history.jsonl"))),
        "choices": (("setting", "value", "why"), rows) if rows else None,
    }


def _sweep(board: Leaderboard) -> Values:
    settings = [entry.settings for entry in board.entries if entry.scores("dev")]
    scores = [dev for entry in board.entries if (dev := entry.scores("dev"))]
    values = {key: [_plottable(each.get(key)) for each in settings] for key in board.keys if scores}
    return {
        "name": board.folder.name,
        "leaderboard": leaderboard_table(board),
        "is_scored": bool(scores),
        "failures": [entry for entry in board.entries if entry.error is not None],
        "charts": [charts.rate_against_setting(k, values[k], scores, board.rate) for k in values],
    }


def _plottable(value: Any) -> float | str:
    return value if type(value) in (int, float) else format_value(value)
