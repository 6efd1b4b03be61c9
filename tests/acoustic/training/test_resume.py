"""Stopping and resuming one process. Validation, accumulation and loader workers are on."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from asrflow.acoustic.model.weights import weights_in
from asrflow.acoustic.training.run_folder import unfinished_runs
from asrflow.base.files import read_json, write_json
from asrflow.base.signals import STOP_SIGNALS
from asrflow.config.compose import compose_config
from asrflow.pipeline.run import Run
from tests.support.training import are_identical, before_each_step, small_job, weights_of

SETTINGS = ("batch.workers=1", "batch.device_seconds=10", "checkpoint.every_n_steps=5")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = Run(compose_config(small_job(tmp_path_factory.mktemp("unbroken"), *SETTINGS)))
    return run.need("train")


@pytest.fixture
def job(tmp_path):
    return ["train", "--json", *small_job(tmp_path, *SETTINGS)]


def signal_during(step, number=signal.SIGTERM):
    return before_each_step(
        lambda module, _: module.steps_done + 1 == step and os.kill(os.getpid(), number)
    )


def checkpoint_names(tmp_path):
    [run] = unfinished_runs(tmp_path / "workspace")
    return [path.name for path in run.checkpoints()]


def assert_equals_unbroken(result, unbroken, resumed_from):
    assert result["train"]["metrics"]["resumed_from_step"] == resumed_from
    assert result["train"]["key"] == unbroken.key
    assert are_identical(weights_of(result), weights_in(unbroken.path / "model.nemo"))

    def curve(folder):
        lines = Path(folder, "history.jsonl").read_text().splitlines()
        return [line.partition(', "seconds"')[0] for line in lines if "val_wer" in line]

    assert curve(result["train"]["path"]) == curve(unbroken.path)


def test_adamw_resumes_bit_for_bit_from_a_job_that_names_no_optimiser(cli, job, tmp_path):
    job += ["model.optim.name=adamw", "trainer.max_steps=6"]
    unbroken = cli(*job, f"root={tmp_path / 'unbroken'}").json
    with signal_during(3):
        cli(*job)
    [run] = unfinished_runs(tmp_path / "workspace")
    earlier = read_json(run.job_file)
    del earlier["optim"]["name"]
    write_json(run.job_file, earlier)
    resumed = cli(*job).json
    assert resumed["train"]["metrics"]["resumed_from_step"] == 3
    assert are_identical(weights_of(resumed), weights_of(unbroken))


def test_each_signal_saves_at_the_next_step_and_the_end_is_bit_identical(
    cli, job, unbroken, tmp_path
):
    for step, number in zip((3, 8, 13, 21), STOP_SIGNALS, strict=True):
        handler = signal.getsignal(number)
        with signal_during(step, number):
            stopped = cli(*job)
        assert stopped.status == 128 + number
        assert "the same command resumes" in stopped.err
        assert checkpoint_names(tmp_path)[-1] == f"step-{step:08}.ckpt"
        assert signal.getsignal(number) == handler
    assert checkpoint_names(tmp_path) == ["step-00000020.ckpt", "step-00000021.ckpt"]
    assert_equals_unbroken(cli(*job).json, unbroken, resumed_from=21)
    assert list(unfinished_runs(tmp_path / "workspace")) == []


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_checkpoint_and_a_damaged_one_is_passed_over(
    cli, job, unbroken, tmp_path, monkeypatch
):
    write_bytes = Path.write_bytes

    def fill_the_disk(path, content):
        if "step-00000015.ckpt" not in path.name:
            return write_bytes(path, content)
        write_bytes(path, content[:1000])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_the_disk)
        failed = cli(*job)
    assert failed.status == 1
    assert "No space left on device" in failed.err
    assert checkpoint_names(tmp_path) == ["step-00000008.ckpt", "step-00000010.ckpt"]

    [newest] = tmp_path.rglob("step-00000010.ckpt")
    content = bytearray(newest.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 300] = b"x" * 300
    newest.write_bytes(content)
    resumed = cli(*job)
    assert "step-00000010.ckpt is damaged" in resumed.err
    assert_equals_unbroken(resumed.json, unbroken, resumed_from=8)


@pytest.mark.slow
def test_an_unfinished_run_is_mentioned_kept_and_can_become_a_nemo(cli, job, tmp_path):
    with signal_during(3):
        cli(*job, "checkpoint.every_n_minutes=1e-9")
    assert checkpoint_names(tmp_path) == ["step-00000002.ckpt", "step-00000003.ckpt"]

    other = cli(*job, "trainer.max_steps=4")
    assert "unfinished at step 3 of 24" in other.err
    assert "trainer.max_steps: 24 there, 4 here" in other.err

    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.training import checkpoints

    output = tmp_path / "early.nemo"
    made = cli("snapshot", "--json", f"root={tmp_path / 'workspace'}", "-o", output).json
    assert made["step"] == 3
    saved = checkpoints.load(Path(made["checkpoint"]))["state_dict"]
    assert are_identical(AcousticModel.restore(output).nemo.state_dict(), saved)
    assert cli("snapshot", made["checkpoint"], "-o", output).status == 2


DIE_WHILE_SAVING = """
import os, sys
from pathlib import Path
from asrflow.cli.main import main

write_bytes = Path.write_bytes

def die_half_way(path, content):
    if sys.argv[1] in path.name:
        write_bytes(path, content[: len(content) // 2])
        os.kill(os.getpid(), 9)
    return write_bytes(path, content)

Path.write_bytes = die_half_way
main(sys.argv[2:])
"""


@pytest.mark.slow
def test_kill_9_during_a_checkpoint_write_resumes_bit_identically(cli, job, unbroken):
    command = [sys.executable, "-c", DIE_WHILE_SAVING, "step-00000016.ckpt", *job]
    # The pipes close only when the loader's worker has died too.
    assert subprocess.run(command, capture_output=True, timeout=600).returncode == -signal.SIGKILL
    assert_equals_unbroken(cli(*job).json, unbroken, resumed_from=15)
