"""From a frozen `TrainJob` to the store, by way of its folder in `runs/`."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from asrflow.acoustic.training.distributed.launch import run_training
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.resources import expected_needs
from asrflow.acoustic.training.run_folder import RunFolder, unfinished_runs
from asrflow.base.console import warn
from asrflow.base.files import read_json, write_json
from asrflow.base.migrate import FORMAT_VERSION
from asrflow.base.settings import Choice
from asrflow.export.compatibility import export_obstacle
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact, Job, Metrics
from asrflow.store.changes import changes

# Beside `job.json`: the rest of what `asrflow resume` needs.
RUN_FILE = "run.json"


def training_job(
    run: Run, job: TrainJob, version: int, inputs: Mapping[str, Artifact], choices: Sequence[Choice]
) -> Job:
    folder = RunFolder(job.run_folder)

    def build(artifact_folder: Path) -> Metrics:
        from asrflow.acoustic.training.data.index import write_row_index

        if obstacle := export_obstacle(job.network["encoder"]):
            warn(f"this model can be trained and scored, but not exported: {obstacle}")
        if not folder.checkpoints():
            _mention_unfinished_runs(run.config.root, job)
        left_out = write_row_index(job, run.config.corpus.max_bad_fraction)
        begun_with = {
            "format_version": FORMAT_VERSION,
            "version": version,
            "targets": run.targets,
            "config": run.config.model_dump(mode="json"),
            "choices": [asdict(choice) for choice in choices],
        }
        write_json(folder.path / RUN_FILE, begun_with)
        folder.write_job(job)
        if not folder.result_file.exists():
            run_training(job)
        shutil.copyfile(folder.model, artifact_folder / folder.model.name)
        # A file that somebody tidied away must not cost the model.
        others = folder.optimiser, folder.history, folder.log(), folder.tensorboard
        for path in filter(Path.exists, others):
            copy = shutil.copytree if path.is_dir() else shutil.copyfile
            copy(path, artifact_folder / path.name)
        return read_json(folder.result_file) | {"unalignable_rows": left_out}

    settings, content = job.keyed["settings"], job.keyed["content"]
    needs = expected_needs(job)
    return Job(
        "train", version, settings, content, build, inputs, choices, folder.remove, needs=needs
    )


def _mention_unfinished_runs(root: Path, job: TrainJob) -> None:
    """A small edit makes a new key, and nobody should lose days of training to that unawares."""
    for other in unfinished_runs(root):
        try:
            old, progress = read_json(other.job_file)["keyed"], other.read_progress()
        except FileNotFoundError:
            continue
        if progress is None or not other.checkpoints():
            continue
        differences = [
            *map(str, changes(old["settings"], job.keyed["settings"])),
            *(change.about_content() for change in changes(old["content"], job.keyed["content"])),
        ]
        warn(
            f"starting a new run, while {other.path} is unfinished at step {progress.step:,} of "
            f"{progress.max_steps:,}. It is kept, and `asrflow resume {other.key[:8]}` finishes "
            "it. What differs:\n  " + "\n  ".join(differences or ["the version of the train stage"])
        )
