"""align: long recordings and their text in, rows of trainable length out."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from asrflow.base.console import warn
from asrflow.base.errors import UserError
from asrflow.corpus.records import Broken, Objection
from asrflow.data_engine.manifests import with_gaps, write_manifests
from asrflow.data_engine.records import Reason, Segment
from asrflow.data_engine.settings import AlignSettings
from asrflow.io.records import text_of
from asrflow.io.records.cues import SUBTITLE_SUFFIXES, read_cues
from asrflow.io.textfile import open_text, require_text
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.making_rows import summary
from asrflow.pipeline.making_rows.inference import infer, job_over, require_ctc
from asrflow.pipeline.making_rows.inputs import read_inputs
from asrflow.pipeline.recordings import ListedRecording
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job, Metrics
from asrflow.text.normalise import Normaliser

VERSION = 1
_TEXT_SUFFIXES = (".txt", *SUBTITLE_SUFFIXES)


def prepare(run: Run) -> Job:
    require_ctc(run, "align")
    config, settings = run.config, run.config.align
    inputs = read_inputs(run, "align", settings.paths, _find_text)

    def build(folder: Path) -> Metrics:
        from asrflow.data_engine.align.aligner import Aligner

        normalise = Normaliser(config.text)
        audio = [
            replace(each, text=" ".join(map(normalise, each.text.splitlines())))
            for each in inputs.audio
        ]
        lengths = settings.min_duration, settings.max_duration
        results = infer(run, audio, partial(Aligner, settings), (VERSION, lengths), folder)
        judge = partial(_judged, settings=settings)
        return write_manifests(
            folder,
            ((each, with_gaps(map(judge, results.of(each)), each.seconds)) for each in audio),
        )

    keyed = {"align": settings.keyed(), "text": config.text.keyed()}
    return job_over(run, inputs, "align", VERSION, keyed, build)


def _find_text(listed: ListedRecording) -> str | Objection:
    """The row's own, or else that of the file beside the recording."""
    if text := text_of(listed.fields):
        return text
    audio = Path(listed.recording.path)
    beside = (audio.with_suffix(case(s)) for s in _TEXT_SUFFIXES for case in (str, str.upper))
    if listed.recording.offset is not None or not (
        path := next(filter(Path.is_file, beside), None)
    ):
        return Broken.NO_TEXT, f"it needs a text field, or {audio.stem}.txt, .srt or .vtt beside it"
    try:
        if path.suffix.lower() != ".txt":
            return "\n".join(cue.text for cue in sorted(read_cues(path), key=lambda c: c.start))
        with open_text(path) as file:
            require_text(path, 1, text := "".join(file.chunks()))
        return text
    except UserError as error:
        return Broken.MALFORMED, str(error).rstrip(".")


def _judged(segment: Segment, settings: AlignSettings) -> Segment:
    seconds = round(segment.end - segment.start, 3)
    objections = {
        Reason.TOO_SHORT: seconds < settings.min_duration,
        Reason.NO_PAUSE: seconds > settings.max_duration,
        Reason.MISFIT: segment.score < settings.min_score,
    }
    reason = segment.reason or next(filter(objections.get, objections), None)
    return msgspec.structs.replace(segment, reason=reason)


def _summarise(artifact: Artifact) -> None:
    summary.summarise(artifact)
    kept, rejected = artifact.metrics["words"], artifact.metrics["rejected"].values()
    if kept < (lost := sum(facts["words"] for facts in rejected)):
        warn(
            f"only {kept:,} of {kept + lost:,} words were kept. Check that the texts belong to "
            "the recordings, and that the model knows their language."
        )


STAGE = Stage(
    name="align",
    description="cut long recordings into rows, by their text or subtitles",
    example="--from first recordings/ text=en",
    prepare=prepare,
    headline=summary.headline,
    summarise=_summarise,
    needs=("train",),
    settings=("align",),
    file_settings=("align.paths",),
    from_model=True,
    reads_audio=True,
)
