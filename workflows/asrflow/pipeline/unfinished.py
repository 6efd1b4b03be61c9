"""Runs that are still in `runs/`: finding one, finishing it, and taking a model out of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asrflow.acoustic.logs import library_logs_to
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.run_folder import RunFolder, runs_folder, unfinished_runs
from asrflow.base import migrate
from asrflow.base.console import note
from asrflow.base.errors import UserError
from asrflow.base.files import read_json
from asrflow.base.settings import Choice
from asrflow.config.overrides import is_within, override_key
from asrflow.config.recorded import overlaid
from asrflow.config.schema import HOW_IT_RUNS, Config, typed_config
from asrflow.pipeline.run import Run, StageResult
from asrflow.pipeline.training import RUN_FILE, training_job
from asrflow.store.artifact import Artifact, Job
from asrflow.store.lease import current_holder
from asrflow.store.refs import LATEST
from asrflow.store.store import Store

_PATHS_OF_A_JOB = (
    *("run_folder", "train_manifest", "dev_manifest"),
    *("tokenizer_folder", "shard_folder", "targets_folder", "init_from", "optimiser_from"),
)


def runs_named(root: Path, ref: str) -> list[RunFolder]:
    """The unfinished runs with this name, or a key that starts so. The last to save comes last."""
    found = [
        run
        for run in unfinished_runs(root)
        if ref == LATEST or run.key.startswith(Path(ref).name) or run.read_job().name == ref
    ]
    return sorted(
        found, key=lambda run: max(p.stat().st_mtime for p in (run.job_file, *run.checkpoints()))
    )


def resumed_run(asked: Config, ref: str, overrides: Sequence[str]) -> tuple[Run, Job]:
    """The run as it began, and its training. `overrides` may only say how the work is done."""
    keys = [override_key(word) for word in overrides]
    if refused := [key for key in keys if not is_within(key, HOW_IT_RUNS)]:
        raise UserError(
            f"{', '.join(refused)} cannot be changed, since a run is resumed with the settings "
            "that it began with. Only devices, workers, logging and the rate of checkpoints can."
        )
    store = Store(asked.root)
    folder = _run_to_resume(store, ref)
    job = migrate.job(read_json(folder.job_file))
    inputs = {
        "init_from" if stage == "train" else stage: _input(store, folder, stage, key)
        for stage, key in job["inputs"].items()
    }
    stored = read_json(file) if (file := folder.path / RUN_FILE).exists() else None
    begun = migrate.run(stored, job, {label: each.config for label, each in inputs.items()})
    config = overlaid(typed_config(begun["config"]), asked, ("root", *keys))
    if change := migrate.batch_norm_change(job["keyed"]["settings"]):
        note(f"Run {folder.key} {change}. It goes on from its checkpoint with those.")
    run = Run(config)
    run.targets = begun["targets"] or ("train", "evaluate")
    run.results = {stage: StageResult(inputs[stage]) for stage in inputs if stage != "init_from"}
    settings = config.settings()
    for key in keys:
        section, _, name = key.partition(".")
        if section in ("trainer", "batch", "checkpoint"):
            job[section][name] = settings[section][name]
    choices = [Choice(**choice) for choice in begun["choices"]]
    return run, training_job(run, _moved_to(store.root, job), begun["version"], inputs, choices)


def finish(run: Run, training: Job) -> Run:
    note(f"Resuming {run.config.name}, run {training.key}.")
    run.take(lambda _: training)
    return run.complete(run.targets)


def _run_to_resume(store: Store, ref: str) -> RunFolder:
    runs = runs_named(store.root, ref)
    stopped = [run for run in runs if not current_holder(store.lock_folder("train", run.key))]
    if runs and not stopped:
        raise UserError(f"run {runs[-1].key} is still training. `asrflow status` shows how far.")
    if not runs:
        wanted = "" if ref == LATEST else f" with the key or name {ref!r}"
        raise UserError(
            f"{runs_folder(store.root)} holds no unfinished training{wanted}. `asrflow status` "
            "lists those that there are, and `asrflow evaluate` scores a finished one."
        )
    return stopped[-1]


def _input(store: Store, folder: RunFolder, stage: str, key: str) -> Artifact:
    if (found := store.find(stage, key)) is None:
        raise UserError(
            f"run {folder.key} reads {stage}/{key}, which is no longer in {store.folder}. "
            "Put it back, or give the run's settings to `asrflow train`."
        )
    return found


def _moved_to(root: Path, job: dict[str, Any]) -> TrainJob:
    """The job, in a workspace that may have moved since it began."""
    old_root = Path(job["run_folder"]).parents[1]

    def moved(path: str | None) -> Path | None:
        if path and Path(path).is_relative_to(old_root):
            return root / Path(path).relative_to(old_root)
        return Path(path) if path else None

    augment = job["augment"] | {"noise_manifest": moved(job["augment"]["noise_manifest"])}
    paths = {name: moved(job.get(name)) for name in _PATHS_OF_A_JOB}
    return TrainJob.model_validate(job | paths | {"augment": augment})


def snapshot(root: Path, ref: str, output: Path | None) -> dict[str, Any]:
    """Write a checkpoint, or the last one of an unfinished run, as a `.nemo` file."""
    checkpoints = [path for run in runs_named(root, ref) for path in run.checkpoints()]
    if Path(ref).is_file():
        checkpoints = [Path(ref).absolute()]
    if not checkpoints:
        wanted = "no run" if ref == LATEST else f"{ref} is no file, and no run of that key or name"
        raise UserError(
            f"{wanted} in {runs_folder(root)} has a checkpoint. `asrflow status` lists unfinished "
            "runs; a finished one has its model.nemo in the store."
        )
    checkpoint = checkpoints[-1]
    output = (output or Path(f"{checkpoint.parent.name}-{checkpoint.stem}.nemo")).absolute()
    if output.exists():
        raise UserError(f"{output} exists. Name another file with --output.")
    with library_logs_to(root / "cache" / "snapshot.log"):
        from asrflow.acoustic.training.checkpoints import write_snapshot

        step = write_snapshot(checkpoint, output)
    return {"path": str(output), "checkpoint": str(checkpoint), "step": step}
