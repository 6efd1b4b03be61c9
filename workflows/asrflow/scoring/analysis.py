"""Scores as JSON values: the totals, and where the errors are."""

import heapq
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from asrflow.scoring.bootstrap import interval
from asrflow.scoring.errors import ErrorCounts, align, count_row, total
from asrflow.text.scripts import is_code_switched, mixed_units

LISTED_CONFUSIONS = 20
LISTED_ROWS = 10
# Nobody reads the alignment of a longer row.
_LONGEST_SHOWN = 10_000
_DURATION_EDGES = (2, 5, 10, 20)
_DURATION_BANDS = ("under 2 s", "2 to 5 s", "5 to 10 s", "10 to 20 s", "20 s and over")


@dataclass(frozen=True)
class ScoredRow:
    id: str
    reference: str
    hypothesis: str
    source: str | None = None
    speaker: str | None = None
    duration: float | None = None

    @cached_property
    def counts(self) -> ErrorCounts:
        return count_row(self.reference, self.hypothesis)


def overall_scores(rows: Sequence[ScoredRow]) -> dict[str, Any]:
    counts = [row.counts for row in rows]
    return {
        **total(counts).as_json(),
        "wer_interval": list(interval(counts)),
        "cer_interval": list(interval(counts, by_character=True)),
        **_mixed_scores(rows),
        "rows": len(rows),
        "empty_hypotheses": sum(not row.hypothesis.strip() for row in rows),
    }


def _mixed_scores(rows: Sequence[ScoredRow]) -> dict[str, Any]:
    """WER takes a run of Chinese for one word, and CER an English word for many characters."""
    if not is_code_switched(" ".join(row.reference for row in rows)):
        return {}
    counts = [
        count_row(*(" ".join(mixed_units(text)) for text in (row.reference, row.hypothesis)))
        for row in rows
    ]
    whole = total(counts)
    return {
        "mer": whole.wer,
        "mer_interval": list(interval(counts)),
        "mixed_errors": whole.errors,
        "mixed_units": whole.words,
    }


def analyse(rows: Sequence[ScoredRow], by_character: bool) -> dict[str, Any]:
    """Ties are broken by the text, so that the order of the rows never shows."""
    wrong = [row for row in rows if _errors(row, by_character)]
    by_duration = _grouped(rows, _duration_band)
    return {
        "by_source": _grouped(rows, lambda row: row.source),
        "by_speaker": _grouped(rows, lambda row: row.speaker),
        "by_duration": {band: by_duration[band] for band in _DURATION_BANDS if band in by_duration},
        "confusions": _confusions(wrong, by_character),
        "worst_rows": _worst_rows(wrong, by_character),
    }


def _errors(row: ScoredRow, by_character: bool) -> int:
    return row.counts.character_errors if by_character else row.counts.errors


def _duration_band(row: ScoredRow) -> str | None:
    if row.duration is None:
        return None
    return _DURATION_BANDS[bisect_right(_DURATION_EDGES, row.duration)]


def _grouped(
    rows: Sequence[ScoredRow], label_of: Callable[[ScoredRow], str | None]
) -> dict[str, dict[str, Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[label_of(row)].append(row.counts)
    if set(groups) == {None}:
        return {}
    return {
        label or "(unknown)": {"rows": len(groups[label]), **total(groups[label]).as_json()}
        for label in sorted(groups, key=lambda label: label or "")
    }


def _confusions(rows: Sequence[ScoredRow], by_character: bool) -> list[dict[str, Any]]:
    pairs = Counter(
        (expected, found)
        for row in rows
        for expected, found in align(row.reference, row.hypothesis, by_character)
        if expected != found
    )
    commonest = heapq.nsmallest(LISTED_CONFUSIONS, pairs, key=lambda pair: (-pairs[pair], pair))
    return [
        {"reference": expected, "hypothesis": found, "count": pairs[expected, found]}
        for expected, found in commonest
    ]


def _worst_rows(rows: Sequence[ScoredRow], by_character: bool) -> list[dict[str, Any]]:
    def is_shown(row: ScoredRow) -> bool:
        length = row.counts.characters if by_character else row.counts.words
        return max(length, _errors(row, by_character)) <= _LONGEST_SHOWN

    worst = heapq.nsmallest(
        LISTED_ROWS,
        filter(is_shown, rows),
        key=lambda row: (-_errors(row, by_character), len(row.reference), row.reference, row.id),
    )
    return [
        {
            "id": row.id,
            "errors": _errors(row, by_character),
            "alignment": align(row.reference, row.hypothesis, by_character),
        }
        for row in worst
    ]
