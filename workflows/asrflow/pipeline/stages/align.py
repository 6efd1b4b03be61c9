"""align: long recordings and their text in, rows of trainable length out."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from asrflow.base.console import warn
from asrflow.data_engine.align.texts import Texts
from asrflow.data_engine.manifests import write_manifests
from asrflow.data_engine.metrics import RowsMetrics, headline, summarise
from asrflow.pipeline.decoding.models import require_frames
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.making_rows import infer, job_over, read_inputs
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job
from asrflow.text.normalise import Normaliser

VERSION = 1


def prepare(run: Run) -> Job:
    require_frames(run.model, run.config, "align")
    config, settings = run.config, run.config.align
    inputs = read_inputs(run, "align", settings.paths, Texts(settings.paths).find)

    def build(folder: Path) -> RowsMetrics:
        from asrflow.data_engine.align.aligner import Aligner, judged

        normalise = Normaliser(config.text)
        audio = [
            replace(each, text=" ".join(map(normalise, each.text.splitlines())))
            for each in inputs.audio
        ]
        lengths = settings.min_duration, settings.max_duration
        found = infer(run, "align", audio, partial(Aligner, settings), (VERSION, lengths), folder)
        return write_manifests(folder, audio, found, partial(judged, settings))

    return job_over(run, inputs, "align", VERSION, build)


def _summarise(artifact: Artifact) -> None:
    metrics = summarise(artifact)
    if (kept := metrics.words) < (lost := sum(each.words for each in metrics.rejected.values())):
        warn(
            f"only {kept:,} of {kept + lost:,} words were kept. Check that the texts belong to "
            "the recordings, and that the model knows their language."
        )


STAGE = Stage(
    name="align",
    description="cut long recordings into rows, by their text or subtitles",
    example="--from first recordings/ text=en",
    prepare=prepare,
    headline=headline,
    summarise=_summarise,
    needs=("train",),
    settings=("align",),
    file_settings=("align.paths",),
    from_model=True,
    reads_audio=True,
)
