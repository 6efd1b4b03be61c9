"""Where trials run: here, one after another; under Slurm; or with another of Hydra's launchers."""

from collections.abc import Sequence
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig

from asrflow.base.console import note
from asrflow.base.parallel import usable_cores
from asrflow.config.schema import Config
from asrflow.sweep import on_slurm
from asrflow.sweep.child import execute_in_child
from asrflow.sweep.settings import describe_settings
from asrflow.sweep.trial import Trial

_IN_PLACE = ("hydra.job.chdir=false", "hydra.output_subdir=null")


def refuse_unlaunchable(configs: Sequence[Config], launcher: Launcher) -> None:
    if _is_submitit(launcher, "slurm"):
        on_slurm.refuse_mixed_resources(configs)


def launch_trials(trials: list[Trial], launcher: Launcher, swept: Sequence[str]) -> None:
    """Return when each of these trials has a result."""
    # Hydra loads its plugins afresh, so their classes are not the ones that an import gives.
    if type(launcher).__name__ == "BasicLauncher":
        for index, trial in enumerate(trials):
            settings = describe_settings(trial.overrides, swept)
            waiting = len(trials) - index - 1
            note(f"Trial {trial.number}: {settings}" + (f" ({waiting} to follow)" * bool(waiting)))
            execute_in_child(trial)
            trial.artifacts()  # The next trial takes its name, and `gc` may run meanwhile.
    elif _is_submitit(launcher, "slurm"):
        on_slurm.launch_trials(trials, launcher)
    else:
        if _is_submitit(launcher, "local"):
            _share_cores(trials)
        jobs = [[*t.overrides, *_IN_PLACE, f"hydra.sweep.subdir='{t.number}'"] for t in trials]
        launcher.launch(jobs, initial_job_idx=trials[0].number)
    for trial in trials:
        if trial.result() is None:
            trial.fail("its job ended without a result")


def hydra_task(_: DictConfig) -> None:
    """What Hydra's other launchers call, wherever they run it. The trial's folder has it all."""
    execute_in_child(Trial.load(Path(HydraConfig.get().runtime.output_dir)))


def _is_submitit(launcher: Launcher, executor: str) -> bool:
    return getattr(launcher, "_EXECUTOR", None) == executor


def _share_cores(trials: list[Trial]) -> None:
    """Trials that run side by side slow each other many times over if each takes every core."""
    for trial in trials:
        trainer = trial.raw_config["trainer"]
        if trainer["threads"] == "auto":
            ranks = max(trainer["devices"], 1) if isinstance(trainer["devices"], int) else 1
            trainer["threads"] = max(1, usable_cores() // (len(trials) * ranks))
            trial.save()
