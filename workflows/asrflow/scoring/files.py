"""Scoring files of hypotheses against a file of references."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asrflow.base.console import warn
from asrflow.base.errors import UserError
from asrflow.io.records import as_text
from asrflow.scoring.analysis import ScoredRow, analyse, overall_scores
from asrflow.scoring.bootstrap import compare
from asrflow.scoring.matching import (
    TranscriptFile,
    distinct_ids,
    match_by_id,
    refuse_doubtful_ids,
    without_surplus_lines,
)
from asrflow.scoring.tables import rate_names
from asrflow.scoring.transcripts import FORMATS, read_transcripts
from asrflow.text.normalise import Normaliser, same_letters
from asrflow.text.scripts import is_unspaced
from asrflow.text.settings import TextSettings

_NAMED_IDS = 20


def score_files(
    paths: Sequence[Path],
    settings: TextSettings,
    file_format: str | None = None,
    normalise: bool = False,
) -> dict[str, Any]:
    """What `asrflow score --json` prints. `paths` are the reference and one or two hypotheses."""
    if len(paths) not in (2, 3):
        raise UserError(
            f"score takes a reference and one or two hypothesis files, not {len(paths)} in all. "
            "Name a manifest that has both text and pred_text twice."
        )
    if file_format not in (None, *FORMATS):
        raise UserError(f"there is no format {file_format!r}. There are: {', '.join(FORMATS)}.")
    files = [
        TranscriptFile(path, read_transcripts(path, place > 0, file_format))
        for place, path in enumerate(paths)
    ]
    refuse_doubtful_ids(files)
    reference, *systems = without_surplus_lines(files) if file_format == "lines" else files
    for file in files:
        if row := next((row for row in file.rows if as_text(row.text) is None), None):
            warn(
                f"{file.path}, line {row.line}: {row.text!r} is scored as a word. If it stands "
                "for no value, leave such texts empty."
            )
    as_written = same_letters(settings) if settings.unify_letters else str
    tidy, ids = Normaliser(settings) if normalise else as_written, distinct_ids(reference)
    said = [tidy(row.text) for row in reference.rows]
    if not (alphabet := "".join("".join(said).split())):
        warn(f"{reference.path} has no words, so each recognised word adds 100 % to the rate.")
    by_character = is_unspaced(settings.language, alphabet)

    results, counts = [], []
    for system in systems:
        hypotheses: list[str | None] = [row.text for row in system.rows]
        extra: list[str] = []
        if file_format != "lines":
            hypotheses, extra = match_by_id(reference, system)
        rows = [
            ScoredRow(name, text, tidy(found or ""), row.source, row.speaker, row.duration)
            for name, text, found, row in zip(ids, said, hypotheses, reference.rows, strict=True)
        ]
        missing = [name for name, text in zip(ids, hypotheses, strict=True) if text is None]
        if missing:
            warn(f"{system.path} lacks {_listed(missing)}. Their words count as deletions.")
        if extra:
            unscored = f"Those rows of {system.path} are not scored."
            warn(f"{reference.path} lacks {_listed(extra)}. {unscored}")
        _warn_of_capitals(rows, reference.path, system.path)
        counts.append([row.counts for row in rows])
        results.append(
            {
                **overall_scores(rows),
                "leading_rate": rate_names(by_character)[0],
                "missing_hypotheses": missing,
                "missing_references": extra,
                **analyse(rows, by_character),
            }
        )
    if len(results) == 1:
        return results[0]
    comparison = compare(counts[0], counts[1], by_character)
    return {**results[0], "b": results[1], "comparison": asdict(comparison)}


def _warn_of_capitals(rows: Sequence[ScoredRow], reference: Path, hypothesis: Path) -> None:
    in_reference = any(row.reference != row.reference.lower() for row in rows)
    if in_reference != any(row.hypothesis != row.hypothesis.lower() for row in rows):
        warn(
            f"only {reference if in_reference else hypothesis} has capital letters, and they "
            "count as errors. --normalise treats both sides alike."
        )


def _listed(ids: Sequence[str]) -> str:
    more = ", ... (--json lists them all)" if len(ids) > _NAMED_IDS else ""
    return f"{len(ids):,} of the ids: {', '.join(ids[:_NAMED_IDS])}{more}"
