"""The page of an audit: its worst rows to listen to, and a way to save corrections."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from asrflow.base.metrics import StageMetrics
from asrflow.io.records.channels import SELECTOR
from asrflow.io.rows import Row
from asrflow.report.page import render


@dataclass(frozen=True)
class AuditedRow:
    record: dict[str, Any]
    """As in `manifest.json` or `rejected.jsonl`."""
    hypothesis: str
    audio: Row

    @property
    def place(self) -> dict[str, Any]:
        """The fields by which a correction names it."""
        names = ("audio_filepath", "offset", "duration", SELECTOR)
        return {name: self.record[name] for name in names if name in self.record}


def render_audit(rows: Sequence[AuditedRow], metrics: StageMetrics) -> str:
    return render("audit.html", rows=rows, metrics=metrics)
