"""The targets stage: a teacher's states for each training row, computed once for all students."""

import shutil
from functools import partial
from pathlib import Path

from asrflow.acoustic.logs import library_logs_to
from asrflow.acoustic.model.info import ModelInfo, frame_factor
from asrflow.base.console import format_bytes, say
from asrflow.base.errors import UserError
from asrflow.base.memory import release_memory
from asrflow.base.metrics import StageMetrics
from asrflow.base.settings import Choice
from asrflow.corpus.metrics import MergeMetrics
from asrflow.io.rows import merged_manifest
from asrflow.pipeline.decoding.models import devices_of
from asrflow.pipeline.graph import Stage
from asrflow.pipeline.parents.parent import Parent
from asrflow.pipeline.refs import resolve_ref
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job, job_key

VERSION = 1


class TargetsMetrics(StageMetrics):
    teacher: str
    layer: int
    bytes: int


def prepare(run: Run) -> Job:
    teacher, merge, asked = teacher_of(run), run.need("merge"), run.config.distillation
    train, encoder, choices = MergeMetrics.of(merge).train, teacher.info.encoder, []
    layers, width = encoder["n_layers"], min(asked.width, encoder["d_model"])
    if (layer := asked.layer) == "auto":
        layer = layers - layers // 4
        reason = f"of the teacher's {layers}, the top quarter serves its own head"
        choices.append(Choice("distillation.layer", layer, reason))
    elif layer > layers:
        raise UserError(
            f"distillation.layer={layer}, but teacher={run.config.teacher} has {layers} layers. "
            "Lower it, or leave it at auto."
        )
    settings = {"distillation": {"layer": layer, "width": width}}
    content = {"teacher": teacher.digest, "train set": train.digest}
    kept = run.results_dir / "targets" / job_key("targets", VERSION, settings, content)

    def build(folder: Path) -> TargetsMetrics:
        from asrflow.acoustic.families.nemo import load_model
        from asrflow.acoustic.teaching import write_targets

        manifest, seconds = merged_manifest(merge.path, "train"), run.config.decoding.batch_seconds
        with library_logs_to(folder / "targets.log"):
            model = load_model(teacher.path, devices_of(run.config)[0])
            model.keep_layers(layer)
            write_targets(model, manifest, width, seconds, kept, folder)
        del model
        release_memory()
        size = sum(file.stat().st_size for file in folder.iterdir() if file.suffix != ".log")
        name = teacher.artifact.label if teacher.artifact else str(run.config.teacher)
        return TargetsMetrics(name, layer, size)

    frames = train.hours * 3600 * 100 / frame_factor(teacher.info.network) + train.rows
    # The parts and the whole lie side by side at the end.
    needs = {"memory_bytes": 10**9 + teacher.path.stat().st_size, "disk_bytes": 2 * frames * width}
    inputs = {"merge": merge} | ({"teacher": teacher.artifact} if teacher.artifact else {})
    tidy = partial(shutil.rmtree, kept, ignore_errors=True)
    rounded = {name: round(size) for name, size in needs.items()}
    return Job("targets", VERSION, settings, content, build, inputs, choices, tidy, needs=rounded)


def teacher_of(run: Run) -> Parent:
    if "teacher" in run.given:
        return Parent.of(run.given["teacher"])
    if not (ref := run.config.teacher):
        raise UserError("there is no teacher whose targets could be computed. Give teacher=MODEL.")
    unfit = UserError(
        f"teacher={ref} is no Conformer or FastConformer, so its states cannot be read. To learn "
        f"from it, train on the rows of `asrflow label AUDIO --from {ref}`."
    )

    def check(info: ModelInfo) -> None:
        info.require_decoder(f"teacher={ref}")
        if info.encoder_class != "ConformerEncoder":
            raise unfit

    found = resolve_ref(run.store, ref, "train", "teacher=", check)
    if isinstance(found, Path) and found.is_dir():
        raise unfit
    check((teacher := Parent.of(found)).info)
    return teacher


def _headline(targets: Artifact) -> str:
    made = TargetsMetrics.of(targets)
    return f"layer {made.layer} of {made.teacher}, {format_bytes(made.bytes)}"


STAGE = Stage(
    name="targets",
    description="run a teacher over the training set, for its students",
    example="corpus.train=train.json teacher=nvidia/parakeet-ctc-0.6b",
    prepare=prepare,
    headline=_headline,
    summarise=lambda targets: say(f"The targets are {_headline(targets)}."),
    needs=("merge",),
    settings=("teacher", "distillation"),
    file_settings=("teacher",),
)
