import shutil
from itertools import count
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf

from asrflow.acoustic.heads import ctc
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.scoring.errors import ErrorCounts
from tests.support.training import frozen_job, small_job


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return frozen_job(*small_job(tmp_path_factory.mktemp("small")))


@pytest.fixture
def job_with(small, tmp_path):
    """The small job in a new run folder, with other values for some of job.json's keys."""
    numbers = count()

    def make(*changes):
        folder = RunFolder(tmp_path / "runs" / str(next(numbers)))
        folder.path.mkdir(parents=True)
        shutil.copy(RunFolder(small.run_folder).row_index, folder.row_index)
        values = OmegaConf.merge(small.model_dump(mode="json"), OmegaConf.from_dotlist(changes))
        return TrainJob(**OmegaConf.to_container(values) | {"run_folder": folder.path})

    return make


@pytest.fixture
def model_with(job_with):
    """A real model with fresh weights, with other values for some keys of its network."""

    def make(*changes):
        job = job_with(*(f"network.{change}" for change in changes))
        return ctc.build(job.network, job.tokenizer_folder)

    return make


@pytest.fixture
def toy(monkeypatch):
    """Has the real loop train two layers in place of NeMo's model, and invents the dev scores.

    Each validation takes the next of `toy.errors`: of 9 words, a pair for words and characters,
    or a list for the rows.
    `toy.nemo` is the newest network, and `model.nemo` a plain file of its weights.
    """
    import torch

    from asrflow.acoustic.training.validation import Validation, Validator

    toy, hop = SimpleNamespace(errors=[], blank_rows=0), 640

    def build(*_):
        encoder = torch.nn.Sequential(torch.nn.Conv1d(1, 4, hop, hop), torch.nn.BatchNorm1d(4))
        toy.nemo = torch.nn.ModuleDict({"encoder": encoder, "head": torch.nn.Linear(4, 99)})
        toy.nemo.spec_augmentation = None
        return SimpleNamespace(
            nemo=toy.nemo,
            encoder=encoder,
            layers=[],
            device=torch.device("cpu"),
            parameter_count=0,
            encode=lambda audio, samples: (encoder(audio[:, None]), samples // hop),
            ctc_log_probs=lambda encoded: toy.nemo.head(encoded.mT).log_softmax(-1),
            save=lambda path: torch.save(toy.nemo.state_dict(), path),
        )

    def validate(*_):
        errors = toy.errors.pop(0) if toy.errors else 5
        by_row = [(each, each) for each in errors] if isinstance(errors, list) else []
        errors = sum(errors) if by_row else errors
        words, characters = errors if isinstance(errors, tuple) else (errors, errors)
        counts = ErrorCounts(words, 9, character_errors=characters, characters=9)
        return Validation(counts, rows=5, blank_rows=toy.blank_rows, row_errors=by_row)

    monkeypatch.setattr(ctc, "build", build)
    monkeypatch.setattr(Validator, "validate", validate)
    return toy
