"""Running the model of a run over a stage's inputs, on the devices that its config gives."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from asrflow.acoustic.decoding.recogniser import Options, Recogniser
from asrflow.acoustic.families import open_recogniser
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json
from asrflow.data_engine.devices import Workers
from asrflow.data_engine.records import InputAudio, Worker
from asrflow.data_engine.results import Results
from asrflow.pipeline.decoding.models import devices_of, model_family
from asrflow.pipeline.making_rows.inputs import Inputs
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Job, Metrics

_BATCHES_IN_A_TASK = 4
_FILES_NAMED = 3


def require_ctc(run: Run, stage: str) -> None:
    if not model_family(run.model).has_frames:
        raise UserError(
            f"{stage} needs a CTC model, and {run.model.ref} is none. Name a model that "
            "asrflow trained, a .nemo file, or one such as hf:facebook/wav2vec2-base-960h."
        )


def job_over(
    run: Run,
    inputs: Inputs,
    stage: str,
    version: int,
    settings: dict[str, Any],
    build: Callable[[Path], Metrics],
) -> Job:
    """Keyed by the model and the inputs, which `show` can trace."""
    model = run.model
    files = list(dict.fromkeys(each.place.path for each in inputs.audio))
    origin: Metrics = {"audio_files": len(files), "first_audio_files": files[:_FILES_NAMED]}
    if model.artifact is None:
        origin["model_file"] = model.ref
    return Job(
        stage,
        version,
        settings,
        {"model": model.digest, **inputs.content},
        lambda folder: build(folder) | origin,
        ({"train": model.artifact} if model.artifact else {}) | inputs.artifacts,
    )


def infer(
    run: Run,
    audio: Sequence[InputAudio],
    worker: Callable[[Recogniser], Worker],
    depends_on: object,
    folder: Path,
) -> Results:
    """`folder` is being built. `depends_on` is all but the model and audio that sways a worker."""
    # Of the workspace that holds `folder`, so that `reproduce` finds no results to reuse.
    root, stage = folder.parents[2], folder.parent.name
    results = Results(root / "cache" / stage / digest_json([run.model.digest, depends_on])[:32])
    options = Options(run.config.decoding.batch_seconds, language=run.config.text.language)
    start = partial(_start, worker, run.model.path, options)
    results.complete(
        audio,
        lambda: Workers(start, devices_of(run.config), folder / f"{stage}.log"),
        _BATCHES_IN_A_TASK * run.config.decoding.batch_seconds,
        stage,
    )
    return results


def _start(
    worker: Callable[[Recogniser], Worker], model: Path, options: Options, device: str
) -> Worker:
    return worker(open_recogniser(model, [device], options))
