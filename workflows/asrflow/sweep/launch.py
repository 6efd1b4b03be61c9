"""Where trials run: here, one after another; under Slurm; or with another of Hydra's launchers."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig

from asrflow.base.console import note
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.parallel import usable_cores
from asrflow.config.schema import Config
from asrflow.slurm.record import ENDED, JobState, QueuedRun, Submission, resource_settings
from asrflow.slurm.status import JobPoller
from asrflow.slurm.submit import submit, with_launcher_settings
from asrflow.store.changes import format_value
from asrflow.sweep.leaderboard import differing_keys, settings_of
from asrflow.sweep.trial import Trial
from asrflow.sweep.worker import Worker

_IN_PLACE = ("hydra.job.chdir=false", "hydra.output_subdir=null")
_LONGEST_PAUSE_SECONDS = 30


def launch_trials(
    trials: list[Trial], launcher: Launcher, swept: Sequence[str], worker: Worker
) -> None:
    """Return when each of these trials has a result."""
    if _is_a(launcher, "BasicLauncher"):
        for index, trial in enumerate(trials):
            settings = settings_of(trial.overrides)
            words = [f"{key}={format_value(settings.get(key))}" for key in swept or settings]
            if waiting := len(trials) - index - 1:
                words.append(f"({waiting} to follow)")
            note(f"Trial {trial.number}: {' '.join(words)}")
            worker.execute(trial)
            trial.artifacts()  # The next trial takes its name, and `gc` may run meanwhile.
    elif _is_a(launcher, "SlurmLauncher"):
        _launch_on_slurm(trials, launcher)
    else:
        if _is_a(launcher, "LocalLauncher"):
            _share_cores(trials)
        jobs = [[*t.overrides, *_IN_PLACE, f"hydra.sweep.subdir='{t.number}'"] for t in trials]
        launcher.launch(jobs, initial_job_idx=trials[0].number)
    for trial in trials:
        if trial.result() is None:
            trial.fail("its job ended without a result")


def hydra_task(_: DictConfig) -> None:
    """What Hydra's other launchers call, wherever they run it. The trial's folder has it all."""
    with Worker() as worker:
        worker.execute(Trial.load(Path(HydraConfig.get().runtime.output_dir)))


def _is_a(launcher: Launcher, kind: str) -> bool:
    # Hydra loads its plugins afresh, so their classes are not the ones that an import gives.
    return type(launcher).__name__ == kind


def _share_cores(trials: list[Trial]) -> None:
    """Trials that run side by side slow each other many times over if each takes every core."""
    for trial in trials:
        trainer = trial.raw_config["trainer"]
        if trainer["threads"] == "auto":
            ranks = max(trainer["devices"], 1) if isinstance(trainer["devices"], int) else 1
            trainer["threads"] = max(1, usable_cores() // (len(trials) * ranks))
            trial.save()


def refuse_unlaunchable(configs: Sequence[Config], launcher: Launcher) -> None:
    if not _is_a(launcher, "SlurmLauncher"):
        return
    settings = [resource_settings(config) for config in configs]
    for key in differing_keys(settings):
        values = " and ".join(dict.fromkeys(str(one.get(key)) for one in settings))
        raise UserError(
            f"a Slurm sweep asks for the same resources for every trial, but {key} is {values}. "
            "Devices and nodes do not change which model is built: give one value, or run one "
            "sweep for each."
        )


def _launch_on_slurm(trials: Sequence[Trial], launcher: Any) -> None:
    """The launcher's own `launch` is not called. It would hold GPUs for every stage, give up at
    the first killed trial, and wait for ever where Slurm keeps no accounts."""
    runs = [
        QueuedRun(with_launcher_settings(trial.config, launcher.params), trial.work)
        for trial in trials
    ]
    waiting = list(zip(trials, submit(runs), strict=True))
    note("Waiting. The jobs go on if this command is stopped, and running it again finds them.")
    told: dict[int, str] = {}
    started, poller = time.monotonic(), JobPoller()
    while waiting:
        time.sleep(min(1 + (time.monotonic() - started) / 20, _LONGEST_PAUSE_SECONDS))
        jobs = poller.states([submission for _, submission in waiting])
        for (trial, submission), job in zip(list(waiting), jobs, strict=True):
            if told.get(trial.number) != job.state:
                told[trial.number] = job.state
                note(f"Trial {trial.number}: job {job.job_id}, {job.state}.")
            if job.state in ENDED:
                waiting.remove((trial, submission))
                _settle(trial, submission, job)


def _settle(trial: Trial, submission: Submission, job: JobState) -> None:
    if job.state != "finished":
        trial.fail(f"{job.detail} (log: {job.log})")
        return
    queued = submission.read_run()
    try:
        if (run := queued.work.finished_run(queued.config)) is None:
            raise AsrflowError("its input has changed since its job ran")
    except AsrflowError as error:
        trial.fail(str(error))
        return
    for stage in run.results.keys() & submission.outcome().built:
        run.results[stage] = replace(run.results[stage], reused=False)
    trial.succeed(run)
