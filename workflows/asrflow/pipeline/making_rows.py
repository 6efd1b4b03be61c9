"""What the stages `align`, `label` and `audit` share: their inputs, their key and their model."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from asrflow.acoustic.decoding.recogniser import Options, Recogniser
from asrflow.acoustic.families import open_recogniser
from asrflow.acoustic.published.hub import model_digest
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json
from asrflow.corpus.readers.listing import find_recordings
from asrflow.data_engine.devices import Workers
from asrflow.data_engine.inference import complete
from asrflow.data_engine.inputs import FindText, check_inputs, digest_inputs
from asrflow.data_engine.metrics import RowsMetrics
from asrflow.data_engine.records import InputAudio, Segment, Worker
from asrflow.data_engine.ties import refuse_changed_rows
from asrflow.pipeline.decoding.models import devices_of
from asrflow.pipeline.refs import TrainedModel
from asrflow.pipeline.run import Run
from asrflow.pipeline.sources import find_rows, manifest_of
from asrflow.store.artifact import RECORD_NAME, Artifact, Job

_BATCHES_IN_A_TASK = 4
_FILES_NAMED = 3


@dataclass
class Inputs:
    audio: list[InputAudio] = field(default_factory=list)
    content: dict[str, str] = field(default_factory=dict)
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    """Those among the paths, under labels for a job's inputs."""


def read_inputs(run: Run, stage: str, paths: Sequence[str], find_text: FindText) -> Inputs:
    """A path may also be a REF of rows; that of a merge stands for its training set."""
    if not paths:
        raise UserError(f"there is nothing to {stage}. Name audio files, folders or manifests.")
    inputs, counts, listed = Inputs(), [], []
    for number, word in enumerate(paths, 1):
        label, path = f"{stage}.paths {number}", Path(word)
        if artifact := run.given.get(label) or _artifact_at(run, word):
            inputs.artifacts[label] = artifact
            path = path if path.is_file() else manifest_of(artifact, "train")
        refuse_changed_rows(path, run.cache_dir)
        found = list(find_recordings([path], run.cache_dir))
        if found[0].problem and found[0].recording.path == str(path):
            raise UserError(f"cannot {stage} {path}: {found[0].why_not}.")
        listed += found
        counts.append((path, len(found)))
    inputs.audio, start = check_inputs(listed, find_text, run.config.corpus, run.cache_dir), 0
    for path, count in counts:
        inputs.content[str(path)] = digest_inputs(inputs.audio[start : start + count], start)
        start += count
    if all(each.problem for each in inputs.audio):
        reason, detail = inputs.audio[0].problem or ("", "")
        raise UserError(
            f"cannot {stage} any of the {len(listed):,} recordings. The first is "
            f"{inputs.audio[0].recording.path}: {reason} ({detail})."
        )
    return inputs


def _artifact_at(run: Run, word: str) -> Artifact | None:
    if not os.path.lexists(word):
        try:
            found = find_rows(run.store, word)
        except UserError as error:
            raise UserError(
                f"{word} does not exist, and names no artifact with rows. Check the path."
            ) from error
        return found if isinstance(found, Artifact) else None
    real = Path(word).resolve()
    for folder in (real, real.parent):
        if folder.parent.parent == run.store.folder.resolve() and (folder / RECORD_NAME).exists():
            return run.store.find(folder.parent.name, folder.name)
    return None


def job_over(
    run: Run, inputs: Inputs, stage: str, version: int, build: Callable[[Path], RowsMetrics]
) -> Job:
    """Keyed by the model and the inputs, which `show` can trace."""
    model = run.model

    def build_with_origin(folder: Path) -> RowsMetrics:
        metrics, files = build(folder), [*dict.fromkeys(a.recording.path for a in inputs.audio)]
        metrics.audio_files, metrics.first_audio_files = len(files), files[:_FILES_NAMED]
        metrics.model_file = None if model.artifact else model.ref
        return metrics

    return Job(
        stage,
        version,
        {name: getattr(run.config, name).keyed() for name in (stage, "text")},
        {"model": model.digest, **inputs.content},
        build_with_origin,
        ({"train": model.artifact} if model.artifact else {}) | inputs.artifacts,
    )


def infer(
    run: Run,
    stage: str,
    audio: Sequence[InputAudio],
    worker: Callable[[Recogniser], Worker],
    depends_on: object,
    folder: Path,
    beside: Sequence[InputAudio] = (),
) -> list[list[Segment]]:
    """`folder` is being built. `depends_on` is all but the model and audio that sways a worker."""
    settings = run.config.decoding
    options = Options(settings.batch_seconds, language=run.config.text.language, head=settings.head)
    start = partial(_start, worker, run.model, options)
    return complete(
        audio,
        run.results_dir / stage / digest_json([run.model.digest, depends_on])[:32],
        lambda: Workers(start, devices_of(run.config), folder / f"{stage}.log"),
        _BATCHES_IN_A_TASK * options.batch_seconds,
        stage,
        beside,
        run.share,
    )


def _start(
    worker: Callable[[Recogniser], Worker], model: TrainedModel, options: Options, device: str
) -> Worker:
    recogniser = open_recogniser(model.path, [device], options)
    # Results are kept under its digest, which was taken before the audio was checked.
    if model.artifact is None and model_digest(model.path) != model.digest:
        raise UserError(f"{model.ref} was changed while the command ran. Run the command again.")
    return worker(recogniser)
