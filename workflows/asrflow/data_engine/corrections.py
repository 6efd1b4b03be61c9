"""The rows that `audit` is given, and what a listener has corrected in them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from asrflow.base.console import warn
from asrflow.base.errors import UserError
from asrflow.corpus.audio.stream import Recording
from asrflow.corpus.readers.listing import ListedRecording, find_recordings
from asrflow.corpus.records import Broken, Objection
from asrflow.data_engine.records import InputAudio, Reason
from asrflow.io.records import text_of

CORRECTED = "corrected"
_LONGEST_SECONDS = 120

RowId = tuple[str, float, int | None]


def find_text(listed: ListedRecording) -> str | Objection:
    text = text_of(listed.fields)
    return (Broken.NO_TEXT, "audit takes manifests and tables") if text is None else text


def _row_id(recording: Recording) -> RowId:
    return recording.path, round(recording.offset or 0.0, 3), recording.channel


def read_corrections(
    files: Sequence[Path], cache_dir: Path, rows: Sequence[InputAudio]
) -> dict[RowId, str]:
    """The right text of some rows. Of two for one row, the later holds."""
    corrections: dict[RowId, str] = {}
    places = {_row_id(each.recording) for each in rows} if files else set()
    for file in files:
        texts = {}
        for each in find_recordings([file], cache_dir):
            if (text := text_of(each.fields)) is None:
                problem = each.why_not or "it has no text"
                raise UserError(f"audit.corrections: {each.recording.path}: {problem}.")
            texts[_row_id(each.recording)] = text
        if strays := [place for place in texts if place not in places]:
            message = (
                f"{len(strays):,} of the {len(texts):,} corrections in {file} are for none of "
                f"these rows; the first is for {strays[0][0]} at {strays[0][1]:g} s."
            )
            if len(strays) == len(texts):
                raise UserError(f"{message} Give the PATHs of the audit that they were made in.")
            warn(message)
        corrections |= texts
    return corrections


def prepared(row: InputAudio, corrections: Mapping[RowId, str]) -> InputAudio:
    correction = corrections.get(_row_id(row.recording))
    if correction is not None and not correction.strip():
        return replace(row, problem=row.problem or (Reason.DROPPED, "its text was deleted"))
    if correction is not None:
        fields = {k: v for k, v in row.fields.items() if k not in ("model_labelled", "teacher")}
        row = replace(row, text=correction, fields=fields | {CORRECTED: True})
    if row.seconds > _LONGEST_SECONDS and not row.problem:
        return replace(row, problem=(Reason.TOO_LONG, f"the limit is {_LONGEST_SECONDS} s"))
    return row
