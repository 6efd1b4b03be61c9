"""audit: rows in, those whose text fits their audio out, and a page of the worst."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from asrflow.base.console import note, say, short_path, warn
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json, read_json_lines
from asrflow.corpus.audio.stream import Recording
from asrflow.corpus.metrics import MergeMetrics
from asrflow.corpus.records import Broken, Objection
from asrflow.data_engine.manifests import row_of, write_manifests
from asrflow.data_engine.records import InputAudio, Reason, Segment
from asrflow.io.records import text_of
from asrflow.io.rows import Row, merged_manifest
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.making_rows import summary
from asrflow.pipeline.making_rows.inference import infer, job_over, require_ctc
from asrflow.pipeline.making_rows.inputs import Inputs, read_inputs
from asrflow.pipeline.recordings import ListedRecording, find_recordings
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job, Metrics
from asrflow.text.normalise import Normaliser

VERSION = 1
PAGE = "audit.html"
_LONGEST_SECONDS = 120
_CORRECTED = "corrected"

Place = tuple[str, float, int | None]


def prepare(run: Run) -> Job:
    require_ctc(run, "audit")
    config, settings = run.config, run.config.audit
    own_rows = [run.model.merge.label] if run.model.merge else []
    inputs = read_inputs(run, "audit", settings.paths or own_rows, _find_text)
    corrections = _read_corrections(settings.corrections, run.cache_dir, inputs.audio)
    if corrections:
        inputs.content["audit.corrections"] = digest_json(list(corrections.items()))
    rows = [_prepared(each, corrections.get(_place(each.place))) for each in inputs.audio]

    def build(folder: Path) -> Metrics:
        from asrflow.data_engine.audit import Auditor, choose_min_score

        normalise = Normaliser(config.text)
        audio = [replace(each, text=normalise(each.text)) for each in rows]
        results = infer(run, audio, Auditor, VERSION, folder)
        found = [results.of(each) for each in audio]
        least = settings.min_score
        if least == "auto":
            least = choose_min_score([segment.score for each in found for segment in each])
        judged = [
            (row, [_judged(row, segment, least) for segment in segments])
            for row, segments in zip(rows, found, strict=True)
        ]
        metrics = write_manifests(folder, judged) | {"min_score": least}
        metrics["rows_trained_on"] = _count_trained_on(run.model.merge, inputs)
        _write_page(folder / PAGE, judged, metrics, settings.page_rows)
        return metrics

    keyed = {"audit": settings.keyed(), "text": config.text.keyed()}
    return job_over(run, inputs, "audit", VERSION, keyed, build)


def _find_text(listed: ListedRecording) -> str | Objection:
    text = text_of(listed.fields)
    return (Broken.NO_TEXT, "audit takes manifests and tables") if text is None else text


def _place(recording: Recording) -> Place:
    return recording.path, round(recording.offset or 0.0, 3), recording.channel


def _read_corrections(
    files: Sequence[Path], cache_dir: Path, rows: Sequence[InputAudio]
) -> dict[Place, str]:
    """The right text of some rows. Of two for one row, the later holds."""
    corrections: dict[Place, str] = {}
    places = {_place(each.place) for each in rows} if files else set()
    for file in files:
        texts = {}
        for each in find_recordings([file], cache_dir):
            if (text := text_of(each.fields)) is None:
                problem = each.problem or "it has no text"
                raise UserError(f"audit.corrections: {each.recording.path}: {problem}.")
            texts[_place(each.recording)] = text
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


def _prepared(row: InputAudio, correction: str | None) -> InputAudio:
    if correction is not None and not correction.strip():
        return replace(row, problem=row.problem or (Reason.DROPPED, "its text was deleted"))
    if correction is not None:
        extras = {k: v for k, v in row.extras.items() if k not in ("model_labelled", "teacher")}
        row = replace(row, text=correction, extras=extras | {_CORRECTED: True})
    if row.seconds > _LONGEST_SECONDS and not row.problem:
        return replace(row, problem=(Reason.TOO_LONG, f"the limit is {_LONGEST_SECONDS} s"))
    return row


def _judged(row: InputAudio, found: Segment, min_score: float) -> Segment:
    """Someone who has listened knows better than the model."""
    fits = found.score >= min_score or row.extras.get(_CORRECTED) is True
    reason = None if fits else Reason.MISFIT
    return Segment(0, row.seconds, row.text, found.score, reason, pred_text=found.pred_text)


def _count_trained_on(merge: Artifact | None, inputs: Inputs) -> int:
    if merge is None:
        return 0
    if any(each.key == merge.key for each in inputs.artifacts.values()):
        return MergeMetrics.of(merge).train.rows
    training = (row["audio_id"] for row in read_json_lines(merged_manifest(merge.path, "train")))
    return len({each.audio_id for each in inputs.audio}.intersection(training))


def _write_page(
    path: Path, judged: Sequence[tuple[InputAudio, list[Segment]]], metrics: Metrics, count: int
) -> None:
    from asrflow.report.audit_page import DoubtfulRow, render_audit

    unchecked = ((row, found[0]) for row, found in judged if found and _CORRECTED not in row.extras)
    listed = []
    for row, segment in heapq.nsmallest(count, unchecked, key=lambda pair: pair[1].score):
        source = row.converted or row.place
        channel = {"channel_selector": source.channel}
        audio = Row(source.path, source.offset or 0, row.seconds, row.text, channel)
        listed.append(DoubtfulRow(row_of(row, segment), segment.pred_text or "", audio))
    path.write_text(render_audit(listed, metrics), "utf-8", "backslashreplace")


def _summarise(artifact: Artifact) -> None:
    summary.summarise(artifact)
    say(
        f"Rows that score below {artifact.metrics['min_score']:g} were dropped. Listen to the "
        f"worst, and correct them, in {short_path(artifact.path / PAGE)}"
    )
    if trained_on := artifact.metrics["rows_trained_on"]:
        note(
            f"The model was trained on {trained_on:,} of these rows. It partly learns wrong texts "
            "too, so a model that has not seen them may find more: name one with --from."
        )


STAGE = Stage(
    name="audit",
    description="drop rows whose text does not fit their audio",
    example="--from first train.json audit.corrections=corrections.json",
    prepare=prepare,
    headline=summary.headline,
    summarise=_summarise,
    needs=("train",),
    settings=("audit",),
    file_settings=("audit.paths", "audit.corrections"),
    from_model=True,
    reads_audio=True,
)
