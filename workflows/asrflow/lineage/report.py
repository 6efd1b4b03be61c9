"""The HTML report: choosing its subject, and gathering its content from the store."""

import heapq
from array import array
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asrflow.acoustic.decoding.batching import bounded_part
from asrflow.base.console import format_rate, format_seconds
from asrflow.base.errors import UserError
from asrflow.base.files import read_json_lines
from asrflow.base.outputs import OutputFiles
from asrflow.corpus.metrics import MergeMetrics
from asrflow.io.rows import merged_manifest, read_rows
from asrflow.lineage.tree import evaluation_of, lineage_by_stage, lineage_tree
from asrflow.pipeline.evaluations import describe_decoding, scored_rows
from asrflow.report.content import Content, Mistake, Sweep, SweepPoint
from asrflow.report.diagnosis import model_limits
from asrflow.report.page import render_report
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


def write_report(store: Store, ref: str | None, output: Path | None, force: bool) -> dict[str, Any]:
    output = (output or store.root / "report.html").absolute()
    if output.is_dir() or output.resolve().is_relative_to(store.folder.resolve()):
        raise UserError(f"--output {output}: name a file, outside {store.folder}.")
    outputs = OutputFiles(store.root / "cache", force)
    outputs.check(output)
    artifact, sweep = _subject(store, ref)
    outputs.write(output, render_report(content := report_content(store, artifact, sweep)))
    limits = [asdict(limit) for limit in content.limits]
    return {"path": str(output), "sweep": sweep and str(sweep), "limits": limits}


def _subject(store: Store, ref: str | None) -> tuple[Artifact | None, Path | None]:
    for folder in (Path(ref), store.root / "sweeps" / ref) if ref else ():
        if (folder / SWEEP_FILE).is_file():
            return None, folder.absolute()
    artifact = resolve(store, ref or LATEST)
    if ref is None and (sweep := newest_sweep(store.root, artifact, or_later=True)):
        return None, sweep
    return artifact, newest_sweep(store.root, artifact)


def report_content(store: Store, artifact: Artifact | None, sweep: Path | None) -> Content:
    """About an artifact, a sweep or both. A sweep alone is shown with its best trial."""
    board = read_leaderboard(sweep, store) if sweep else None
    best = board.entries[0] if board and board.entries else None
    if artifact is None and board and best and best.error is None:
        content = _about(store, best.artifacts[board.targets[-1]])
        content.title += f": best of {len(board.entries):,} trials"
    else:
        content = _about(store, artifact) if artifact else Content("No trial finished", "", None)
    content.sweep = _sweep(board) if board else None
    return content


def _about(store: Store, artifact: Artifact) -> Content:
    stages = lineage_by_stage(store, artifact)
    if evaluation := evaluation_of(store, artifact):
        stages["evaluate"] = evaluation
    stages = {stage: store.checked(each) for stage, each in stages.items()}
    subject = stages.get("train", artifact)
    content = Content(
        title=", ".join(store.named().get(subject.label, [])) or subject.label,
        subtitle=f"{subject.label}, built {subject.created[:16].replace('T', ' ')} UTC",
        lineage=lineage_tree(store, evaluation if evaluation and artifact is subject else artifact),
    )
    if "evaluate" in stages:
        _add_scores(content, store, stages["evaluate"])
    if "merge" in stages:
        _add_corpus(content, stages["merge"])
    if "tokenizer" in stages:
        _add_tokenizer(content, stages["tokenizer"], stages.get("merge"))
    if "train" in stages:
        _add_training(content, stages["train"], stages.get("tokenizer"))
        content.limits = model_limits(store, stages["train"])
    return content


def _add_scores(content: Content, store: Store, evaluation: Artifact) -> None:
    metrics = EvaluationMetrics.of(evaluation)
    content.by_character = metrics.by_character
    rows, mistakes = [], []
    for split, scores in metrics.splits.items():
        low, high = scores.interval(metrics.primary_metric)
        remark = f"95 % interval: {100 * low:.1f} to {100 * high:.1f}"
        title = f"{split} {metrics.primary_metric.upper()}"
        content.figures.append((title, format_rate(metrics.primary(scores)), remark))
        parts: dict[str, Rates] = dict(reversed(metrics.variants(split).items()))
        if len(scores.by_source) > 1:
            parts |= {f"{split}: {name}": part for name, part in scores.by_source.items()}
        rows += [_score_row(name, part) for name, part in parts.items()]
        mistakes += _worst_rows(store, evaluation, split, metrics.by_character)
    header = ("set", "WER (95 % interval)", "CER", "words", "substituted", "deleted", "inserted")
    content.scores, content.mistakes = (header, rows) if rows else None, mistakes
    content.decoding = describe_decoding(store, evaluation)
    content.latencies, content.rates_by_latency = latency_table(metrics), metrics.rates_by_latency()
    content.phrases = phrase_table(metrics)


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


def _add_corpus(content: Content, merge: Artifact) -> None:
    metrics = MergeMetrics.of(merge)
    content.sources = metrics.sources
    content.durations = {
        name: array("f", (row.duration for row in read_rows(merged_manifest(merge.path, name))))
        for name, split in metrics.splits.items()
        if split.rows
    }
    if (train := metrics.train).rows:
        remark = f"{train.rows:,} rows; {metrics.rejected:,} lost"
        content.figures.append(("training audio", format_seconds(3600 * train.hours), remark))


def _add_tokenizer(content: Content, tokenizer: Artifact, merge: Artifact | None) -> None:
    metrics = TokenizerMetrics.of(tokenizer)
    content.figures.append(("tokenizer", f"{metrics.vocab_size:,} pieces", metrics.kind))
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
    content.tokenizer = ((*header, "rows too long for CTC"), rows)
    content.tokenized_samples = metrics.train.samples


def _add_training(content: Content, train: Artifact, tokenizer: Artifact | None) -> None:
    metrics = train.metrics
    remark = f"{metrics['steps']:,} steps in {format_seconds(metrics['training_seconds'])}"
    content.figures.append(("parameters", f"{metrics['parameters'] / 1e6:.3g} M", remark))
    content.history = list(read_json_lines(train.path / "history.jsonl"))
    choices = [c for made in (tokenizer, train) if made for c in made.choices]
    rows = [(choice.key, format_value(choice.value), choice.reason) for choice in choices]
    content.choices = (("setting", "value", "why"), rows) if rows else None


def _sweep(board: Leaderboard) -> Sweep:
    points = [
        SweepPoint(
            {key: _plottable(entry.settings.get(key)) for key in board.keys},
            scores.rate(board.rate),
            scores.interval(board.rate),
        )
        for entry in board.entries
        if (scores := entry.scores("dev"))
    ]
    failures = [f"Trial {e.number}: {e.error}" for e in board.entries if e.error is not None]
    return Sweep(board.folder.name, leaderboard_table(board), failures, points)


def _plottable(value: Any) -> float | str:
    return value if type(value) in (int, float) else format_value(value)
