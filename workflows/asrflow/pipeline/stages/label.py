"""label: audio with no text in, rows that a teacher has transcribed out."""

from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from asrflow.acoustic.decoding.batching import spread_sample
from asrflow.acoustic.families import family_of
from asrflow.base.console import say
from asrflow.base.files import digest_json
from asrflow.corpus.audio.stream import Recording
from asrflow.corpus.readers.listing import ListedRecording
from asrflow.data_engine.inputs import check_inputs
from asrflow.data_engine.label import Labeller, choose_min_score, judged
from asrflow.data_engine.manifests import write_manifests
from asrflow.data_engine.metrics import RowsMetrics, headline, summarise
from asrflow.data_engine.records import InputAudio
from asrflow.io.rows import merged_manifest, read_rows
from asrflow.pipeline.decoding.models import model_family
from asrflow.pipeline.decoding.searches import chosen_search
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.making_rows import infer, job_over, read_inputs
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job
from asrflow.text.normalise import Normaliser

VERSION = 1
_DEV_SECONDS = 240


def prepare(run: Run) -> Job:
    config, settings = run.config, run.config.label
    family, search = model_family(run.model, config), chosen_search(run)
    inputs = read_inputs(run, "label", settings.paths, lambda _: "")
    decoder = search.content
    if family != family_of(run.model.path):
        decoder |= {"part of the model": f"encoder and {family.head} head"}
    inputs.content |= decoder
    inputs.artifacts |= search.inputs
    if dev := _dev_sample(run) if settings.min_score == "auto" else []:
        inputs.content["the teacher's dev set"] = digest_json([each.audio_id for each in dev])

    def build(folder: Path) -> RowsMetrics:
        start = partial(Labeller, search.load, settings.max_duration)
        depends_on = VERSION, (config.text.language, settings.max_duration), decoder
        found = infer(run, "label", inputs.audio, start, depends_on, folder, dev)
        found, on_dev = found[: len(inputs.audio)], found[len(inputs.audio) :]
        if (least := settings.min_score) == "auto":
            least = choose_min_score(family.sure, [each.score for each in chain(*on_dev)])
        judge = partial(judged, Normaliser(config.text), settings.min_duration, least)
        marks = {"model_labelled": True, "teacher": run.model.ref}
        marked = [replace(each, fields=each.fields | marks) for each in inputs.audio]
        metrics = write_manifests(folder, marked, found, judge)
        metrics.teacher, metrics.min_score = run.model.ref, least
        return metrics

    return job_over(run, inputs, "label", VERSION, build)


def _dev_sample(run: Run) -> list[InputAudio]:
    """Speech that shows how sure of itself this teacher usually is."""
    rows = read_rows(merged_manifest(merge.path, "dev")) if (merge := run.model.merge) else ()
    listed = [
        ListedRecording(Recording(row.audio_filepath, row.offset, row.duration, row.channel))
        for row in spread_sample(rows, _DEV_SECONDS)
    ]
    checked = check_inputs(listed, lambda _: "", run.config.corpus, run.cache_dir)
    return [each for each in checked if not each.problem]


def _summarise(artifact: Artifact) -> None:
    metrics = summarise(artifact)
    say(f"The least score was {metrics.min_score:g}; label.min_score changes it.")


STAGE = Stage(
    name="label",
    description="cut and transcribe audio that has no text",
    example="--from hf:openai/whisper-small podcasts/ text=en",
    prepare=prepare,
    headline=headline,
    summarise=_summarise,
    needs=("train",),
    needs_if={"lm": lambda config: config.decoding.uses_lm},
    settings=("label",),
    file_settings=("label.paths",),
    from_model=True,
    uses_last_lm=True,
    reads_audio=True,
)
