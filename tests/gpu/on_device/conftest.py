import shutil
from itertools import count
from unittest import mock

import pytest
import torch
from omegaconf import OmegaConf

from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.run_folder import RunFolder
from tests.support.training import frozen_job, small_job

SIX_STEPS = (
    "trainer.accelerator=gpu",
    "trainer.devices=1",
    "trainer.max_steps=6",
    "trainer.log_every_n_steps=1",
    "model.optim.sched.warmup_steps=1",
    "model.optim.name=adamw",
    "batch.seconds=12",
    "batch.buckets=2",
    "batch.workers=0",
)


def pytest_collection_modifyitems(items):
    """Ranks are forked, which autograd allows only before its first backward pass on a GPU."""
    items.sort(key=lambda item: item.path.name != "test_ranks.py")


@pytest.fixture(scope="session", autouse=True)
def _one_row_for_the_train_cer():
    """Its usual rows would take most of a short run's time."""
    with mock.patch("asrflow.acoustic.training.validation._TRAINING_ROWS", 1):
        yield


@pytest.fixture(autouse=True)
def _all_memory_back():
    yield
    torch.cuda.set_per_process_memory_fraction(1)


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return frozen_job(*small_job(tmp_path_factory.mktemp("small"), *SIX_STEPS))


@pytest.fixture(scope="session")
def job_with(small, tmp_path_factory):
    """The small job in a new run folder, with other values for some of job.json's keys."""
    runs, numbers = tmp_path_factory.mktemp("jobs") / "runs", count()

    def make(*changes):
        folder = RunFolder(runs / str(next(numbers)))
        folder.path.mkdir(parents=True)
        shutil.copy(RunFolder(small.run_folder).row_index, folder.row_index)
        values = OmegaConf.merge(small.model_dump(mode="json"), OmegaConf.from_dotlist(changes))
        return TrainJob(**OmegaConf.to_container(values) | {"run_folder": folder.path})

    return make
