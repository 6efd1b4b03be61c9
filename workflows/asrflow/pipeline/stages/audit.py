"""audit: rows in, those whose text fits their audio out, and a page of the worst."""

from dataclasses import replace
from pathlib import Path

from asrflow.base.console import note, say, short_path
from asrflow.base.files import digest_json, read_json_lines
from asrflow.corpus.metrics import MergeMetrics
from asrflow.data_engine.corrections import find_text, prepared, read_corrections
from asrflow.data_engine.manifests import write_manifests
from asrflow.data_engine.metrics import RowsMetrics, headline, summarise
from asrflow.io.rows import merged_manifest
from asrflow.pipeline.decoding.models import require_frames
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.making_rows import Inputs, infer, job_over, read_inputs
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job
from asrflow.text.normalise import Normaliser

VERSION = 1
PAGE = "audit.html"


def prepare(run: Run) -> Job:
    require_frames(run.model, run.config, "audit")
    config, settings = run.config, run.config.audit
    own_rows = [run.model.merge.label] if run.model.merge else []
    inputs = read_inputs(run, "audit", settings.paths or own_rows, find_text)
    corrections = read_corrections(settings.corrections, run.cache_dir, inputs.audio)
    if corrections:
        inputs.content["audit.corrections"] = digest_json(list(corrections.items()))
    rows = [prepared(each, corrections) for each in inputs.audio]

    def build(folder: Path) -> RowsMetrics:
        from asrflow.data_engine.audit import Auditor, choose_min_score, judged, write_page

        normalise = Normaliser(config.text)
        audio = [replace(each, text=normalise(each.text)) for each in rows]
        found = infer(run, "audit", audio, Auditor, VERSION, folder)
        if (least := settings.min_score) == "auto":
            least = choose_min_score([segment.score for each in found for segment in each])
        found = [[judged(r, s, least) for s in each] for r, each in zip(rows, found, strict=True)]
        metrics = write_manifests(folder, rows, found)
        metrics.min_score = least
        metrics.rows_trained_on = _count_trained_on(run.model.merge, inputs)
        write_page(folder / PAGE, zip(rows, found, strict=True), metrics, settings.page_rows)
        return metrics

    return job_over(run, inputs, "audit", VERSION, build)


def _count_trained_on(merge: Artifact | None, inputs: Inputs) -> int:
    if merge is None:
        return 0
    if any(each.key == merge.key for each in inputs.artifacts.values()):
        return MergeMetrics.of(merge).train.rows
    training = (row["audio_id"] for row in read_json_lines(merged_manifest(merge.path, "train")))
    return len({each.audio_id for each in inputs.audio}.intersection(training))


def _summarise(artifact: Artifact) -> None:
    metrics = summarise(artifact)
    say(
        f"Rows that score below {metrics.min_score:g} were dropped. Listen to the "
        f"worst, and correct them, in {short_path(artifact.path / PAGE)}"
    )
    if trained_on := metrics.rows_trained_on:
        note(
            f"The model was trained on {trained_on:,} of these rows. It partly learns wrong texts "
            "too, so a model that has not seen them may find more: name one with --from."
        )


STAGE = Stage(
    name="audit",
    description="drop rows whose text does not fit their audio",
    example="--from first train.json audit.corrections=corrections.json",
    prepare=prepare,
    headline=headline,
    summarise=_summarise,
    needs=("train",),
    settings=("audit",),
    file_settings=("audit.paths", "audit.corrections"),
    from_model=True,
    reads_audio=True,
)
