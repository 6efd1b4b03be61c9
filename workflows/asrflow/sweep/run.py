"""Running a sweep: Hydra's sweeper proposes trials, and only those the store lacks are launched."""

import itertools
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from asrflow.base.console import note
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.settings import absolute
from asrflow.config.compose import compose_one, config_values, hydra_session, require_extras
from asrflow.config.overrides import quote_overrides, quoted
from asrflow.pipeline.parents.parent import fixed_ref
from asrflow.pipeline.work import Work
from asrflow.scoring.evaluation import EvaluationMetrics
from asrflow.store.store import Store
from asrflow.sweep.launch import hydra_task, launch_trials, refuse_unlaunchable
from asrflow.sweep.leaderboard import (
    SWEEP_FILE,
    Leaderboard,
    begin_sweep,
    differing_keys,
    read_leaderboard,
    settings_of,
)
from asrflow.sweep.trial import Trial
from asrflow.sweep.worker import Worker


def run_sweep(work: Work, config_dir: Path | None = None) -> Leaderboard:
    """Run every trial, save the leaderboard, and give each `name` to its best trial."""
    words = quote_overrides(work.overrides, sweeping=True)
    with hydra_session(config_dir, work.overrides) as hydra:
        folder = _unused_folder(compose_one(hydra, words, RunMode.MULTIRUN).hydra.sweep.dir)
        words.append(f"hydra.sweep.dir={quoted(str(folder))}")
        config = compose_one(hydra, words, RunMode.MULTIRUN)
        try:
            trials = _sweep(work, hydra, config)
        finally:
            if not (folder / SWEEP_FILE).exists():
                _remove_unused(folder)
    board = read_leaderboard(folder, trials.store)
    board.save_csv()
    _name_the_best(board, trials.all)
    return board


def _sweep(work: Work, hydra: Hydra, config: DictConfig) -> "_Trials":
    require_extras(config.hydra.launcher._target_)
    context = HydraContext(hydra.config_loader, Callbacks(config))
    sweeper: Any = Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=hydra_task, config=config
    )
    # Optuna's sweeper keeps the launcher one level down.
    owner = getattr(sweeper, "sweeper", sweeper)
    if owner is not sweeper and "evaluate" not in work.targets:
        raise UserError("a search needs a dev WER, which this command lacks. Use `asrflow train`.")
    logging.getLogger("optuna").setLevel(logging.WARNING)
    owner.launcher = trials = _Trials(work, hydra, config, owner.launcher)
    with trials.worker:
        sweeper.sweep(arguments=list(config.hydra.overrides.task))
    if not trials.all:
        raise UserError("the sweep has no trials. Check its ranges, and hydra.sweeper.n_trials.")
    return trials


class _Trials:
    """Stands where a sweeper expects its launcher, and answers it with each trial's dev error."""

    store: Store

    def __init__(self, work: Work, hydra: Hydra, config: DictConfig, launcher: Launcher) -> None:
        self._work, self._hydra, self._config = work, hydra, config
        self._launcher, self._folder = launcher, Path(config.hydra.sweep.dir)
        self.all: list[Trial] = []
        self.worker = Worker()
        self._parents: dict[str, str] = {}

    def launch(self, batch: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        trials = [self._compose(n, list(words)) for n, words in enumerate(batch, initial_job_idx)]
        problems = {trial.number: problem for trial in trials if (problem := _problem_with(trial))}
        valid = [trial for trial in trials if trial.number not in problems]
        if not self.all:
            # A search may draw a bad combination first; a grid with no good one is a mistake.
            if not valid and (len(trials) > 1 or "Basic" in self._config.hydra.sweeper._target_):
                raise problems[trials[0].number]
            self._open_store(trials)
        refuse_unlaunchable([trial.config for trial in valid], self._launcher)
        if not self.all:
            begin_sweep(self._folder, self._work.targets)
        self.all += trials
        for trial in trials:
            trial.save()
            if trial.number in problems:
                trial.fail(str(problems[trial.number]))
        if left := [trial for trial in valid if not _settle_from_store(trial)]:
            swept = differing_keys(settings_of(trial.overrides) for trial in self.all)
            launch_trials(left, self._launcher, swept, self.worker)
        return [self._answer(trial) for trial in trials]

    def _compose(self, number: int, overrides: list[str]) -> Trial:
        composed = self._hydra.config_loader.load_sweep_config(self._config, overrides)
        composed.hydra.job.id, composed.hydra.job.num = str(number), number
        # For interpolations such as ${hydra:job.num}.
        shared = HydraConfig.instance()
        outer = shared.cfg
        shared.set_config(composed)
        try:
            work = replace(self._work, overrides=tuple(overrides))
            values = self._with_first_parents(config_values(self._hydra, composed))
            return Trial(self._folder / str(number), values, work)
        finally:
            shared.cfg = outer

    def _with_first_parents(self, values: dict[str, Any]) -> dict[str, Any]:
        """`latest` and names move as trials finish, yet all are to start from the same model."""
        for key in ("init_from", "continue_from", "teacher"):
            if ref := values.get(key):
                store = Store(absolute(str(values["root"])))
                values[key] = self._parents.setdefault(str(ref), fixed_ref(store, str(ref)))
        return values

    def _open_store(self, trials: list[Trial]) -> None:
        roots = sorted({str(trial.raw_config["root"]) for trial in trials})
        if len(roots) > 1:
            raise UserError(f"a sweep has one workspace, but root is {' and '.join(roots)}.")
        self.store = Store(Path(roots[0]).expanduser().absolute())

    def _answer(self, trial: Trial) -> JobReturn:
        """A failed trial counts as the worst possible: a sweeper that hears of one gives up."""
        answer = JobReturn(list(trial.overrides), status=JobStatus.COMPLETED)
        answer.return_value = math.inf
        if evaluation := trial.artifacts().get("evaluate"):
            metrics = EvaluationMetrics.of(evaluation)
            answer.return_value = metrics.primary(metrics.dev) if metrics.dev else math.inf
        return answer


def _unused_folder(wanted: str) -> Path:
    first = Path(wanted).expanduser().absolute()
    for number in itertools.count(1):
        folder = first if number == 1 else first.with_name(f"{first.name}-{number}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def _remove_unused(folder: Path) -> None:
    (folder / "multirun.yaml").unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
        if folder.parent.name == "sweeps":
            folder.parent.rmdir()


def _problem_with(trial: Trial) -> UserError | None:
    try:
        trial.work.new_run(trial.config)
    except UserError as error:
        return error
    return None


def _settle_from_store(trial: Trial) -> bool:
    """Give the trial its result here if nothing is left to build, or if its input is bad."""
    try:
        if (run := trial.work.finished_run(trial.config)) is None:
            return False
    except AsrflowError as error:
        trial.fail(str(error))
        return True
    note(f"Trial {trial.number} is in the store already.")
    trial.succeed(run)
    return True


def _name_the_best(board: Leaderboard, trials: list[Trial]) -> None:
    by_number = {trial.number: trial for trial in trials}
    best_by_name: dict[str, Trial] = {}
    for entry in board.entries:
        if entry.error is None:
            trial = by_number[entry.number]
            best_by_name.setdefault(trial.config.name, trial)
    for trial in best_by_name.values():
        if run := trial.work.finished_run(trial.config):
            for result in run.results.values():
                run.give_name(result.artifact)
