"""The worker of `audit`, the score below which a row is dropped, and the page of the worst."""

import heapq
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from asrflow.acoustic.decoding.batching import OnProgress, in_batches
from asrflow.acoustic.decoding.recogniser import Recogniser
from asrflow.data_engine.corrections import CORRECTED
from asrflow.data_engine.forced import NO_DETOURS, Costs, count_tokens, fit, forced_path
from asrflow.data_engine.manifests import row_of
from asrflow.data_engine.matcher import Matcher
from asrflow.data_engine.metrics import RowsMetrics
from asrflow.data_engine.records import InputAudio, Reason, Segment
from asrflow.io.rows import Row
from asrflow.report.page import AuditedRow, render

# With a weak model, a text that is half wrong scores about the first. With any, a text with one
# word in ten misrecognised scores above the second.
_LOWEST_CHOICE, _HIGHEST_CHOICE = 0.6, 0.87
_FEWEST_ROWS_TO_CHOOSE_BY = 10
_SPREADS = 5


class Auditor:
    def __init__(self, recogniser: Recogniser) -> None:
        self.matcher = Matcher(recogniser.frames)
        self.batch_seconds = recogniser.options.batch_seconds

    def __call__(self, inputs: Sequence[InputAudio], advance: OnProgress) -> list[list[Segment]]:
        clips = (np.concatenate(list(each.blocks())) for each in inputs)
        found = in_batches(self.matcher.costs, clips, self.batch_seconds, advance)
        return [[self._scored(each, costs)] for each, costs in zip(inputs, found, strict=True)]

    def _scored(self, audio: InputAudio, costs: Costs) -> Segment:
        hypothesis = self.matcher.hypothesis(costs.argmin(1).tolist())
        return Segment(0, audio.seconds, score=self.score(costs, audio.text), pred_text=hypothesis)

    def score(self, costs: Costs, text: str) -> float:
        words = self.matcher.words(text)
        path = forced_path(costs, words, NO_DETOURS) if len(words) <= len(costs) else None
        return fit(path.costs, costs, count_tokens(words)) if path else 0.0


def choose_min_score(scores: Sequence[float]) -> float:
    """Well below the bulk of the rows, which lies lower and wider for a weaker model."""
    plausible = np.array([score for score in scores if score >= _LOWEST_CHOICE])
    if len(plausible) < _FEWEST_ROWS_TO_CHOOSE_BY:
        return _LOWEST_CHOICE
    middle = np.median(plausible)
    spread = np.median(np.abs(plausible - middle))
    return round(float(np.clip(middle - _SPREADS * spread, _LOWEST_CHOICE, _HIGHEST_CHOICE)), 3)


def judged(row: InputAudio, found: Segment, min_score: float) -> Segment:
    """Someone who has listened knows better than the model."""
    fits = found.score >= min_score or row.fields.get(CORRECTED) is True
    reason = None if fits else Reason.MISFIT
    return Segment(0, row.seconds, row.text, found.score, reason, pred_text=found.pred_text)


def write_page(
    path: Path, rows: Iterable[tuple[InputAudio, list[Segment]]], metrics: RowsMetrics, count: int
) -> None:
    unchecked = ((row, found[0]) for row, found in rows if found and CORRECTED not in row.fields)
    listed = []
    for row, segment in heapq.nsmallest(count, unchecked, key=lambda pair: pair[1].score):
        source = row.converted or row.recording
        channel = {"channel_selector": source.channel}
        audio = Row(source.path, source.offset or 0, row.seconds, row.text, channel)
        listed.append(AuditedRow(row_of(row, segment), segment.pred_text or "", audio))
    page = render("audit.html", rows=listed, metrics=metrics)
    path.write_text(page, "utf-8", "backslashreplace")
