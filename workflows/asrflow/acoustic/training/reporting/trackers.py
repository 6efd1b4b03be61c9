"""Curves in TensorBoard, Weights & Biases and MLflow. One that fails is dropped with a warning."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger

from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.console import warn
from asrflow.base.errors import first_line
from asrflow.base.files import cached_json

# MLflow would try a dead server for four minutes, while the other ranks wait.
_MLFLOW_PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


def _tensorboard(job: TrainJob) -> Logger:
    folder = RunFolder(job.run_folder).tensorboard
    return TensorBoardLogger(folder, name="", version="", default_hp_metric=False)


def _wandb(job: TrainJob) -> Logger:
    # W&B refuses the id of a deleted run for good, so it cannot be the run's key.
    run_id = cached_json(RunFolder(job.run_folder).wandb_id, lambda: secrets.token_hex(8))
    # In the workspace, since an offline run is uploaded after the run folder is gone.
    logger = WandbLogger(job.name, job.workspace, project=job.trainer.wandb_project, id=run_id)
    logger.log_hyperparams(job.keyed)
    return logger


def _mlflow(job: TrainJob) -> Logger:
    os.environ.update(_MLFLOW_PATIENCE | dict(os.environ))
    store = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{job.workspace / 'mlflow.db'}"
    names = job.trainer.mlflow_experiment, job.name, store

    def begin() -> str:
        (first := MLFlowLogger(*names)).log_hyperparams(job.keyed)
        return first.run_id

    return MLFlowLogger(*names, run_id=cached_json(RunFolder(job.run_folder).mlflow_id, begin))


class Trackers:
    def __init__(self, job: TrainJob) -> None:
        self._loggers: dict[str, Logger] = {}
        for name, is_wanted, start in (
            ("TensorBoard", True, _tensorboard),
            ("Weights & Biases", job.trainer.wandb_project, _wandb),
            ("MLflow", job.trainer.mlflow_experiment, _mlflow),
        ):
            with self._dropping(name):
                if is_wanted:
                    self._loggers[name] = start(job)

    def log(self, step: int, values: dict[str, Any]) -> None:
        for name, logger in [*self._loggers.items()]:
            with self._dropping(name):
                logger.log_metrics(values, step)

    def close(self, is_finished: bool) -> None:
        for name, logger in [*self._loggers.items()]:
            with self._dropping(name):
                logger.finalize("success" if is_finished else "failed")
                if isinstance(logger, WandbLogger):
                    logger.experiment.finish(exit_code=0 if is_finished else 1)

    @contextmanager
    def _dropping(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # no login, no network, no such project, not installed
            self._loggers.pop(name, None)
            warn(f"training goes on without {name} ({first_line(error)}).")
