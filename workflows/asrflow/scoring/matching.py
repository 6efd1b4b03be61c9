"""Pairing hypotheses with references by their ids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.scoring.analysis import ScoredRow
from asrflow.scoring.transcripts import Transcript


@dataclass(frozen=True)
class Matched:
    rows: list[ScoredRow]
    """One for each reference, in its order. A missing hypothesis is an empty one."""
    without_hypothesis: list[str]
    without_reference: list[str]


def refuse_repeated_ids(path: Path, transcripts: Sequence[Transcript]) -> None:
    first_lines: dict[str, int] = {}
    for transcript in transcripts:
        if (first := first_lines.setdefault(transcript.ids[0], transcript.line)) != transcript.line:
            raise UserError(
                f"{path}, line {transcript.line}: the id {transcript.ids[0]!r} is also on line "
                f"{first}. Every line needs an id of its own."
            )


def match(
    references: Sequence[Transcript],
    hypotheses: Sequence[Transcript],
    tidy: Callable[[str], str] = str,
) -> Matched:
    """By whichever form of the ids pairs the most rows without confusing any two."""

    def pairs_under(form: int) -> int:
        left, right = ({row.ids[form] for row in rows} for rows in (references, hypotheses))
        distinct = len(left) == len(references) and len(right) == len(hypotheses)
        return len(left & right) if distinct else -1

    form = max(range(len(references[0].ids)), key=pairs_under)
    unpaired = {hypothesis.ids[form]: hypothesis for hypothesis in hypotheses}
    rows, missing = [], []
    for row in references:
        hypothesis = unpaired.pop(row.ids[form], None)
        if hypothesis is None:
            missing.append(row.ids[0])
        text = tidy(hypothesis.text) if hypothesis else ""
        rows.append(
            ScoredRow(row.ids[0], tidy(row.text), text, row.source, row.speaker, row.duration)
        )
    return Matched(rows, missing, [hypothesis.ids[0] for hypothesis in unpaired.values()])
