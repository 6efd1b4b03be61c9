"""Stopping and resuming the real model. Validation, accumulation and loader workers are on."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from asrflow.acoustic.training.run_folder import unfinished_runs
from asrflow.base.files import read_json_lines
from tests.support.training import are_identical, signal_during, small_job, train_stage

SETTINGS = (
    "augment.distortion=1",
    "augment.telephone_probability=0.3",
    "batch.workers=1",
    "batch.device_seconds=10",
    "checkpoint.every_n_steps=5",
    "trainer.max_steps=12",
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train_stage(*small_job(tmp_path_factory.mktemp("unbroken"), *SETTINGS))


@pytest.fixture
def job(tmp_path):
    return small_job(tmp_path, *SETTINGS)


def assert_equals_unbroken(resumed, unbroken, resumed_from):
    from asrflow.acoustic.model.weights import weights_in

    def validations(artifact):
        history = read_json_lines(artifact.path / "history.jsonl")
        untimed = {"seconds": 0, "cpu_seconds": 0}
        return [record | untimed for record in history if "val_wer" in record]

    assert resumed.metrics["resumed_from_step"] == resumed_from
    assert resumed.key == unbroken.key
    assert are_identical(*(weights_in(each.path / "model.nemo") for each in (resumed, unbroken)))
    assert validations(resumed) == validations(unbroken)


def test_a_signal_saves_and_the_same_command_ends_bit_for_bit(cli, job, unbroken, tmp_path):
    with signal_during(9):
        stopped = cli("train", *job)
    assert stopped.status == 128 + signal.SIGTERM
    assert "after step 9 of 12. The checkpoint is saved" in stopped.err
    assert_equals_unbroken(train_stage(*job), unbroken, resumed_from=9)
    assert list(unfinished_runs(tmp_path / "workspace")) == []


@pytest.mark.slow
def test_an_unfinished_run_is_mentioned_kept_and_can_become_a_nemo(cli, job, tmp_path, capfd):
    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.training import checkpoints

    with signal_during(3):
        cli("train", *job)
    train_stage(*job, "trainer.max_steps=4")
    warning = capfd.readouterr().err
    assert "unfinished at step 3 of 12" in warning
    assert "trainer.max_steps: 12 -> 4" in warning

    output = tmp_path / "early.nemo"
    made = cli("snapshot", "--json", f"root={tmp_path / 'workspace'}", "-o", output).json
    assert made["step"] == 3
    saved = checkpoints.load(Path(made["checkpoint"]))["state_dict"]
    assert are_identical(AcousticModel.restore(output).nemo.state_dict(), saved)
    assert cli("snapshot", made["checkpoint"], "-o", output).status == 2


DIE_WHILE_SAVING = """
import os, sys, torch
from asrflow.cli.main import main

save = torch.save

def die_half_way(content, file):
    save(content, file)
    if sys.argv[1] in getattr(file, "name", ""):
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), 9)

torch.save = die_half_way
main(sys.argv[2:])
"""


@pytest.mark.slow
def test_kill_9_during_a_checkpoint_write_resumes_bit_for_bit(job, unbroken):
    command = [sys.executable, "-c", DIE_WHILE_SAVING, "step-00000010.ckpt", "train", *job]
    # The pipes close only when the loader's worker has died too.
    assert subprocess.run(command, capture_output=True, timeout=600).returncode == -signal.SIGKILL
    assert_equals_unbroken(train_stage(*job), unbroken, resumed_from=8)
