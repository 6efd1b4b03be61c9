"""A loss term and a transform, added from outside."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.files import read_json_lines
from asrflow.base.signals import Interrupted
from tests.support.training import (
    are_identical,
    before_each_step,
    replaced_layers,
    result_of,
    signal_during,
    small_job,
    train_stage,
)

THREE_STEPS = ("trainer.max_steps=3", "trainer.log_every_n_steps=1")


@pytest.fixture
def new_term(monkeypatch):
    """As if `new_term/token_counts.py` had been put into `training/objective/`."""
    from asrflow.acoustic.training import objective

    folder = str(Path(__file__).with_name("new_term"))
    monkeypatch.setattr(objective, "__path__", [*objective.__path__, folder])
    yield
    del sys.modules[f"{objective.__name__}.token_counts"]


@pytest.mark.slow
def test_a_new_loss_term_is_one_file(new_term, tmp_path):
    from asrflow.acoustic.model.model import AcousticModel

    def job(name):
        return small_job(tmp_path / name, *THREE_STEPS, "model.optim.sched.warmup_steps=1")

    def weights(trained):
        return AcousticModel.restore(trained.path / "model.nemo").nemo.state_dict()

    own_weights = []

    def look(learner, batch):
        assert {"head", "token_counts"} <= learner.objective(batch.micro_batches[0]).keys()
        own_weights.append(learner.objective.terms.token_counts.guess.weight.detach().clone())

    with before_each_step(look):
        trained = train_stage(*job("unbroken"))
    # The head's loss alone is in the hundreds.
    assert next(read_json_lines(trained.path / "history.jsonl"))["loss"] > 5000
    assert not own_weights[0].equal(own_weights[1])
    assert not [name for name in weights(trained) if "guess" in name]

    with signal_during(1), pytest.raises(Interrupted):
        train_stage(*job("resumed"))
    assert are_identical(weights(train_stage(*job("resumed"))), weights(trained))


@pytest.mark.slow
def test_a_model_and_a_snapshot_are_saved_out_of_their_transforms(job_with, monkeypatch, tmp_path):
    """In place of the distortion stands a transform that renames a weight, as an adapter does."""
    from torch import nn
    from torch.nn.utils import parametrize

    from asrflow.acoustic.heads import ctc
    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.model.weights import weights_in
    from asrflow.acoustic.training import checkpoints, transforms

    build, save, built, saved = ctc.build, AcousticModel.save, [], []

    def state_of(model):
        layers = list(model.nemo.modules())
        return replaced_layers(model.nemo), [(type(m), len(m._forward_pre_hooks)) for m in layers]

    def noting_build(*arguments):
        built.append((model := build(*arguments), state_of(model)))
        return model

    def noting_save(model, path):
        saved.append((model, state_of(model)))
        save(model, path)

    @contextmanager
    def squashed(*_):
        layer = built[-1][0].encoder.pre_encode.out
        parametrize.register_parametrization(layer, "weight", nn.Tanh())
        yield
        parametrize.remove_parametrizations(layer, "weight")

    monkeypatch.setattr(ctc, "build", noting_build)
    monkeypatch.setattr(AcousticModel, "save", noting_save)
    monkeypatch.setattr(transforms, "distorting", squashed)
    job = job_with(
        *THREE_STEPS, "optim.sched.warmup_steps=1", "optim.name=adamw", "augment.distortion=1"
    )
    result_of(job)
    folder, snapshot = RunFolder(job.run_folder), tmp_path / "snapshot.nemo"
    checkpoints.write_snapshot(folder.checkpoint(3), snapshot)

    assert len(saved) == 2
    assert saved == built
    in_training = checkpoints.load(folder.checkpoint(3))["state_dict"]
    original = in_training["encoder.pre_encode.out.parametrizations.weight.original"]
    assert weights_in(snapshot)["encoder.pre_encode.out.weight"].equal(original.tanh())
    assert are_identical(weights_in(snapshot), weights_in(folder.model))
