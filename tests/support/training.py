"""Running a very small training job in this process, and stepping into it."""

import json
import os
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from asrflow.acoustic.training.distributed import launch
from asrflow.acoustic.training.distributed.rendezvous import LaunchStore
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.bundle import DEMO_DIR
from asrflow.base.errors import AsrflowError
from asrflow.base.files import read_json_lines
from asrflow.config.compose import compose_config
from asrflow.pipeline.run import Run

TRAIN_ROWS, DEV_ROWS = 25, 5


def small_job(folder, *more):
    """Overrides for 24 steps of a one-layer model. Odd numbers of rows divide unevenly."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, source, count in (("train", "train_home", TRAIN_ROWS), ("dev", "dev", DEV_ROWS)):
        rows = list(read_json_lines(DEMO_DIR / f"{source}.json"))[:count]
        rows = [row | {"audio_filepath": str(DEMO_DIR / row["audio_filepath"])} for row in rows]
        (folder / f"{name}.json").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return [
        f"root={folder / 'workspace'}",
        f"corpus.train={folder / 'train.json'}",
        f"corpus.dev={folder / 'dev.json'}",
        "model=conformer_ctc_tiny",
        "model.encoder.n_layers=1",
        "model.encoder.d_model=32",
        "model.encoder.subsampling_conv_channels=8",
        "model.optim.sched.warmup_steps=4",
        "trainer.max_steps=24",
        "trainer.val_check_interval=8",
        "trainer.accelerator=cpu",
        "trainer.threads=1",
        "batch.seconds=18",
        *more,
    ]


def train_stage(*overrides):
    """The train stage's artifact, with no evaluation after it."""
    return Run(compose_config(overrides)).need("train")


def frozen_job(*overrides):
    """The `TrainJob` of these overrides, with its run folder ready and nothing trained."""
    jobs = []

    def keep(job):
        jobs.append(job)
        raise AsrflowError("not trained")

    with mock.patch.object(launch, "fit", keep), pytest.raises(AsrflowError, match="not trained"):
        train_stage(*overrides)
    return jobs[0]


def result_of(job):
    """Train in this process, and give the metrics."""
    launch.fit(job)
    return json.loads(RunFolder(job.run_folder).result_file.read_text())


def weights_of(result):
    """The weights of the model that a `--json` command reports."""
    from asrflow.acoustic.model.weights import weights_in

    return weights_in(Path(result["train"]["path"], "model.nemo"))


def are_identical(first, second):
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


@contextmanager
def before_each_step(action):
    """Call `action(learner, batch)` before each optimiser step."""
    from asrflow.acoustic.training.step import Learner

    step = Learner.step

    def watched_step(learner, batch, vote):
        action(learner, batch)
        return step(learner, batch, vote)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "step", watched_step)
        yield


def replaced_layers(network):
    """The layers that run another form than NeMo's in training."""
    own = {layer: vars(layer)["forward"] for layer in network.modules() if "forward" in vars(layer)}
    return {layer for layer, forward in own.items() if forward.__module__.startswith("asrflow")}


def loss_of(model, batch, interctc_weight=0):
    from asrflow.acoustic.training.objective import Objective

    trainer = SimpleNamespace(interctc_weight=interctc_weight)
    job = SimpleNamespace(network={}, trainer=trainer, targets_folder=None)
    return sum(Objective.of(job, model)(batch).values())


def signal_during(step, number=signal.SIGTERM):
    return before_each_step(
        lambda learner, _: learner.steps_done + 1 == step and os.kill(os.getpid(), number)
    )


def not_finite_during(steps):
    def spoil(learner, batch):
        if learner.steps_done + 1 in steps:
            batch.micro_batches[0].audio.fill_(float("nan"))

    return before_each_step(spoil)


def on_two_ranks(work):
    """Call `work(rank)` in two forks of this process, which spares importing NeMo."""
    from torch import multiprocessing

    def as_rank(rank, folder):
        store = LaunchStore(f"{folder}/store")
        os.environ.update(store.environment, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        work(rank)

    with tempfile.TemporaryDirectory() as folder:
        multiprocessing.start_processes(as_rank, (folder,), nprocs=2, start_method="fork")
