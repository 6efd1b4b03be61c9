"""Reading an evaluation's rows, and comparing two evaluations row by row."""

from typing import TYPE_CHECKING, Any

from asrflow.base.files import read_json_lines
from asrflow.store.artifact import Artifact

if TYPE_CHECKING:
    from asrflow.scoring.bootstrap import Comparison

SCORED_SPLITS = ("dev", "test")


def leading_rate(evaluation: Artifact) -> str:
    """`wer`, or `cer` for a language that is written without spaces."""
    return evaluation.metrics["leading_rate"]


def scored_rows(evaluation: Artifact, split: str) -> list[dict[str, Any]]:
    if not evaluation.metrics[split]:
        return []
    return list(read_json_lines(evaluation.path / f"{split}.jsonl"))


def compare_evaluations(first: Artifact, second: Artifact, split: str) -> "Comparison | None":
    """The paired test of their leading rates; None unless both scored the same references."""
    from asrflow.scoring.bootstrap import compare
    from asrflow.scoring.errors import count_row

    rows = [scored_rows(evaluation, split) for evaluation in (first, second)]
    if not rows[0] or [row["text"] for row in rows[0]] != [row["text"] for row in rows[1]]:
        return None
    counts = [[count_row(row["text"], row["pred_text"]) for row in each] for each in rows]
    return compare(counts[0], counts[1], by_character=leading_rate(first) == "cer")
