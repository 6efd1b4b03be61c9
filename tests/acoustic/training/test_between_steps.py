"""What the loop does between steps and at its end, with a toy in place of the model."""

import errno
import io
import os
import signal
from pathlib import Path
from unittest import mock

import pytest

from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.signals import STOP_SIGNALS, Interrupted
from tests.support.training import (
    are_identical,
    before_each_step,
    not_finite_during,
    result_of,
    signal_during,
)

pytestmark = pytest.mark.usefixtures("toy")
FOUR_VALIDATIONS = (
    "trainer.max_steps=4", "optim.sched.warmup_steps=1", "trainer.val_check_interval=1",
)  # fmt: skip


def saved_steps(job):
    return [int(path.stem[5:]) for path in RunFolder(job.run_folder).checkpoints()]


def final_weights(job):
    import torch

    return torch.load(RunFolder(job.run_folder).model)


def test_each_signal_saves_at_the_next_step(job_with):
    settings = ("optim.name=adamw", "checkpoint.every_n_steps=5")
    job, unbroken = job_with(*settings), job_with(*settings)
    for step, number in zip((3, 8, 13, 21), STOP_SIGNALS, strict=True):
        handler = signal.getsignal(number)
        with signal_during(step, number), pytest.raises(Interrupted, match="resumes") as stop:
            result_of(job)
        assert stop.value.exit_status == 128 + number
        assert saved_steps(job)[-1] == step
        assert signal.getsignal(number) == handler
    assert saved_steps(job) == [20, 21]
    assert result_of(job)["resumed_from_step"] == 21
    result_of(unbroken)
    assert are_identical(final_weights(job), final_weights(unbroken))


def test_the_clock_brings_checkpoints_too(job_with):
    job = job_with("trainer.max_steps=5", "checkpoint.every_n_minutes=1e-9")
    result_of(job)
    assert saved_steps(job) == [4, 5]


def spoil(path, bytes_lost=0):
    content = bytearray(path.read_bytes())
    content[2000 : 2300 + bytes_lost] = b"x" * 300
    path.write_bytes(content)


def test_a_full_disk_keeps_the_last_checkpoint_and_a_damaged_one_is_passed_over(job_with, capfd):
    job, unbroken = (job_with("checkpoint.every_n_steps=5") for _ in range(2))
    open_path = Path.open

    class Full(io.FileIO):
        def write(self, content):
            if self.tell() + len(content) > 1000:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(content)

    def fill_the_disk(path, *arguments, **keywords):
        is_full = "step-00000015.ckpt" in path.name
        return Full(path, "w") if is_full else open_path(path, *arguments, **keywords)

    full_disk = mock.patch.object(Path, "open", fill_the_disk)
    with full_disk, pytest.raises(AsrflowError, match="No space left"):
        result_of(job)
    assert saved_steps(job) == [8, 10]

    spoil(RunFolder(job.run_folder).checkpoint(10))
    assert result_of(job)["resumed_from_step"] == 8
    assert "step-00000010.ckpt is damaged" in capfd.readouterr().err
    result_of(unbroken)
    assert are_identical(final_weights(job), final_weights(unbroken))

    for checkpoint in RunFolder(job.run_folder).checkpoints():
        spoil(checkpoint, bytes_lost=1)
    with pytest.raises(UserError, match="No whole checkpoint is left"):
        result_of(job)


def test_a_checkpoint_too_large_for_the_memory_is_not_called_damaged(job_with, monkeypatch):
    import torch

    result_of(job := job_with(*FOUR_VALIDATIONS))
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(UserError, match="ran out of memory"):
        result_of(job)


def test_a_users_files_in_the_run_folder_outlive_the_run(job_with, capfd):
    job = job_with()
    folder = RunFolder(job.run_folder)
    (folder.path / "best").mkdir()
    theirs = {folder.path / name for name in ("step-100-keep.ckpt", "best/step-good.pt", "x.nemo")}
    for file in theirs:
        file.write_text("mine")
    result_of(job)
    folder.remove()
    assert set(folder.path.rglob("*")) == theirs | {folder.path / "best"}
    assert "did not write there: best, step-100-keep.ckpt, x.nemo" in capfd.readouterr().err


def test_training_stops_when_steps_stay_not_finite(job_with):
    job = job_with("trainer.max_steps=100", "batch.seconds=3")
    with (
        not_finite_during({*range(100)} - {4}),
        pytest.raises(AsrflowError, match="not finite in 25 steps in a row, up to step 29"),
    ):
        result_of(job)


def test_blank_output_is_reported_with_what_to_change(job_with, toy, capfd):
    toy.blank_rows = 5
    result_of(job_with(*FOUR_VALIDATIONS))
    message = capfd.readouterr().err
    assert message.count("prints nothing for 5 of 5 dev rows") == 1
    assert "tokenizer.vocab_size" in message


@pytest.mark.parametrize(
    ("errors_of_average", "description", "steps"),
    [(1, "the average of the 2 best", [2, 3]), (3, "the best checkpoint, of step 2", [2])],
)
def test_the_final_model_is_the_average_only_where_that_wins(
    job_with, toy, errors_of_average, description, steps
):
    toy.errors = [8, 2, 4, 6, errors_of_average]
    job, seen = job_with(*FOUR_VALIDATIONS, "checkpoint.average_best=2"), []
    with before_each_step(lambda *_: seen.append(toy.nemo.head.weight.detach().clone())):
        assert description in result_of(job)["final_model"]
    final = final_weights(job)
    assert final["head.weight"].allclose(sum(seen[step] for step in steps) / len(steps))
    assert final["encoder.1.num_batches_tracked"].item() == 2, "counters are not averaged"


@pytest.mark.parametrize(
    ("tuned", "blends", "share", "description"),
    [
        ([0, 1, 1], [[1, 0, 2]], 0.5, "a blend of the starting model (50 %) and the best"),
        ([0, 0, 1], [[1, 1, 2], [0, 1, 0]], 0.75, "a blend of the starting model (25 %)"),
        ([0, 0, 1], [[1, 1, 2], [1, 1, 1]], 1, "the best checkpoint, of step 2"),
        ([2, 2, 1], [[3, 1, 2], [3, 1, 2]], 1, "the best checkpoint, of step 2"),
        ([2, 2, 3], [[2, 2, 1]], 0.5, "a blend"),
        ([2, 2, 2], [[3, 2, 2], [2, 2, 2]], 0, "the starting model, unchanged"),
    ],
)
def test_the_start_and_blends_with_it_are_candidates(
    job_with, toy, tuned, blends, share, description
):
    worse = [3, 3, 3]
    toy.errors = [[2, 2, 2], worse, tuned, worse, worse, *blends]
    settings = ("trainer.compare_with_start=true", "checkpoint.average_best=1")
    job, seen = job_with(*FOUR_VALIDATIONS, *settings), []
    with before_each_step(lambda *_: seen.append(toy.nemo.head.weight.detach().clone())):
        with signal_during(3), pytest.raises(Interrupted):
            result_of(job)
        metrics = result_of(job)
    assert metrics["final_model"].startswith(description)
    assert metrics["start_val_wer"] == 6 / 9
    assert not toy.errors
    assert final_weights(job)["head.weight"].allclose(seen[0].lerp(seen[2], share))


@pytest.mark.parametrize(("by_cer", "step"), [(False, 3), (True, 2)])
def test_the_other_kind_of_error_breaks_ties(job_with, toy, by_cer, step):
    toy.errors = [(1, 7), (4, 2), (1, 6), (5, 2)]
    job = job_with(*FOUR_VALIDATIONS, "checkpoint.average_best=1", f"select_by_cer={by_cer}")
    assert result_of(job)["final_model"] == f"the best checkpoint, of step {step}"


@pytest.mark.parametrize(
    ("warmup", "blank_rows", "steps"), [(4, 0, 12), (9, 0, 15), (4, 5, 24)], ids=str
)
def test_early_stopping_waits_for_the_warm_up_and_for_output(
    job_with, toy, warmup, blank_rows, steps
):
    toy.errors, toy.blank_rows = [5, 3, 4, 4, 4, 4], blank_rows
    patience = ("trainer.val_check_interval=3", "trainer.early_stopping_patience=2")
    metrics = result_of(job_with(*patience, f"optim.sched.warmup_steps={warmup}"))
    assert (metrics["steps"], metrics["stopped_early"]) == (steps, steps < 24)


def crash_then_finish(job):
    with before_each_step(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        result_of(job)
    result_of(job)


def test_loggers_are_told_of_a_crash(job_with, monkeypatch):
    from lightning.pytorch.loggers import TensorBoardLogger

    told = []
    monkeypatch.setattr(TensorBoardLogger, "finalize", lambda _, status: told.append(status))
    crash_then_finish(job_with(*FOUR_VALIDATIONS))
    assert told == ["failed", "success"]


def test_weights_and_biases_cannot_end_a_run(job_with, monkeypatch, capfd):
    import wandb

    ids = []

    def refuse(**asked):
        ids.append(asked["id"])
        raise wandb.errors.UsageError("No API key configured")

    monkeypatch.setattr(wandb, "init", refuse)
    crash_then_finish(job := job_with(*FOUR_VALIDATIONS, "trainer.wandb_project=speech"))
    assert "without Weights & Biases (No API key configured)" in capfd.readouterr().err
    RunFolder(job.run_folder).wandb_id.unlink()
    result_of(job)
    assert ids[0] == ids[1] != ids[2]


def test_the_loaders_forkserver_outlives_the_signals():
    from multiprocessing import forkserver, get_context

    from asrflow.acoustic.training.data.loader import start_forkserver

    server = forkserver._forkserver
    server._stop()
    start_forkserver([])
    started = server._forkserver_pid
    for number in STOP_SIGNALS:
        os.kill(started, number)
    (worker := get_context("forkserver").Process(target=int)).start()
    worker.join()
    assert (worker.exitcode, server._forkserver_pid) == (0, started)
    server._stop()


@pytest.mark.slow
def test_weights_and_biases_gets_the_curves_and_the_exit_status(job_with, tmp_path, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    finish, told = wandb.Run.finish, []

    def watched_finish(run, exit_code):
        told.append(exit_code)
        finish(run, exit_code)

    monkeypatch.setattr(wandb.Run, "finish", watched_finish)
    crash_then_finish(job_with(*FOUR_VALIDATIONS, "trainer.wandb_project=speech"))
    assert told == [1, 0]
    assert any(b"val_wer" in log.read_bytes() for log in tmp_path.rglob("run-*.wandb"))


@pytest.mark.slow
def test_mlflow_gets_the_curves_of_a_resumed_run_in_one_run(job_with, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)
    from mlflow import MlflowClient

    crash_then_finish(job := job_with(*FOUR_VALIDATIONS, "trainer.mlflow_experiment=speech"))
    client = MlflowClient(f"sqlite:///{job.workspace / 'mlflow.db'}")
    [run] = client.search_runs([client.get_experiment_by_name("speech").experiment_id])
    assert (run.info.status, run.data.params["settings/seed"]) == ("FINISHED", str(job.seed))
    assert len(client.get_metric_history(run.info.run_id, "val_wer")) == 4


def test_a_tracker_that_fails_half_way_is_dropped(job_with, monkeypatch, capfd):
    from lightning.pytorch.loggers import TensorBoardLogger

    monkeypatch.setattr(TensorBoardLogger, "log_metrics", lambda *_: 1 / 0)
    assert result_of(job := job_with(*FOUR_VALIDATIONS))["steps"] == job.max_steps
    assert capfd.readouterr().err.count("goes on without TensorBoard (division by zero)") == 1
