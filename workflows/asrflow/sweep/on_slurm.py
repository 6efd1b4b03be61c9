"""`-m hydra/launcher=slurm`: the trials of a sweep as Slurm jobs, and the wait for them.

The launcher's own `launch` is not called. It would hold GPUs for every stage, give up at the
first killed trial, and wait for ever where Slurm keeps no accounts.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from asrflow.base.console import note
from asrflow.base.errors import AsrflowError, UserError
from asrflow.config.schema import Config
from asrflow.slurm.polling import JobPoller
from asrflow.slurm.record import (
    ENDED,
    JobState,
    QueuedRun,
    Submission,
    resource_settings,
)
from asrflow.slurm.submit import submit, with_launcher_settings
from asrflow.sweep.trial import Trial

_LONGEST_PAUSE_SECONDS = 30


def refuse_mixed_resources(configs: Sequence[Config]) -> None:
    settings = [resource_settings(config) for config in configs]
    for key in dict.fromkeys(key for one in settings for key in one):
        if len(values := dict.fromkeys(str(one.get(key)) for one in settings)) > 1:
            raise UserError(
                f"a Slurm sweep asks for the same resources for every trial, but {key} is "
                f"{' and '.join(values)}. Devices and nodes do not change which model is built: "
                "give one value, or run one sweep for each."
            )


def launch_trials(trials: Sequence[Trial], launcher: Any) -> None:
    """Return when every trial has a result."""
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
    for stage in run.results.keys() & submission.outcome()["built"]:
        run.results[stage] = replace(run.results[stage], reused=False)
    trial.succeed(run)
