"""What must not end a run, or cost its steps."""

import gc
import json
import threading

import numpy as np
import pytest
import soundfile
import torch

from asrflow.acoustic.training import checkpoints
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.acoustic.training.validation import Validator
from asrflow.base.errors import UserError
from asrflow.io.rows import SAMPLE_RATE, read_rows
from tests.gpu.on_device.steps import WITH_NO_CHANCE, history
from tests.gpu.simulated_cuda.gpu import CAPACITY, observed
from tests.support.training import are_identical, before_each_step, result_of

THREE_STEPS = (*WITH_NO_CHANCE, "trainer.max_steps=3")


def leave_free(size):
    gc.collect()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_allocated() + size) / CAPACITY)


@pytest.fixture(scope="module")
def undisturbed(job_with):
    """The losses of three steps."""
    result_of(job := job_with(*THREE_STEPS))
    return history(job, "loss")


def test_a_step_that_runs_out_of_memory_is_split_and_gives_the_same_loss(
    job_with, undisturbed, capfd
):
    def halve_the_memory_for_step_2(learner, _batch):
        if learner.steps_done == 0:
            gc.collect()
            torch.cuda.reset_peak_memory_stats()
        elif learner.steps_done == 1:
            leave_free((torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2)
        else:
            torch.cuda.set_per_process_memory_fraction(1)

    with before_each_step(halve_the_memory_for_step_2):
        result_of(job := job_with(*THREE_STEPS))
    assert "ran out of memory in step 2, and takes it again" in capfd.readouterr().err
    assert history(job, "loss") == pytest.approx(undisturbed, rel=1e-4)


def test_memory_that_fails_late_in_the_backward_pass_leaves_no_gradient_behind(
    job_with, undisturbed, capfd
):
    failures = []

    def fail_once(name, tensors, _waits):
        if failures and name == "convolution_backward" and tensors[0].dim() == 4:
            raise failures.pop()

    def arm(learner, _batch):
        if learner.steps_done == 0:
            failures.append(torch.OutOfMemoryError("CUDA out of memory."))

    with observed(fail_once), before_each_step(arm):
        result_of(job := job_with(*THREE_STEPS))
    assert "ran out of memory in step 1" in capfd.readouterr().err
    assert history(job, "loss") == pytest.approx(undisturbed, rel=1e-4)


def test_a_step_in_which_not_even_one_row_fits_names_the_remedy(job_with):
    with (
        before_each_step(lambda *_: leave_free(200_000)),
        pytest.raises(UserError, match=r"one row of .* does not fit .* corpus\.max_duration"),
    ):
        result_of(job_with())


def test_the_probe_takes_an_error_of_cufft_for_a_lack_of_memory(job_with, undisturbed, capfd):
    def fail_on_many_rows(name, tensors, _waits):
        if name == "_fft_r2c" and len(tensors[0]) > 2:
            raise RuntimeError("cuFFT error: CUFFT_INTERNAL_ERROR")

    parts = []
    count_parts = before_each_step(lambda _, batch: parts.append(len(batch.micro_batches)))
    with observed(fail_on_many_rows), count_parts:
        result_of(job := job_with(*THREE_STEPS))
    assert min(parts) > 1
    assert "ran out of memory" not in capfd.readouterr().err
    assert history(job, "loss") == pytest.approx(undisturbed, rel=1e-4)


@pytest.mark.parametrize("seconds", [0.015, 110, 20 * 60])
def test_no_dev_row_ends_a_run(job_with, small, tmp_path, seconds):
    """The GPU has room for 30 s at a time, and not for the attention of 110 s."""
    speech = next(read_rows(small.dev_manifest)).load_audio()
    audio, dev = tmp_path / "row.wav", tmp_path / "dev.json"
    soundfile.write(audio, np.resize(speech, round(seconds * SAMPLE_RATE)), SAMPLE_RATE)
    dev.write_text(json.dumps({"audio_filepath": str(audio), "duration": seconds, "text": "ja"}))
    leave_free(0.08 * CAPACITY + 50e6)
    job = job_with("trainer.max_steps=1", f"dev_manifest={dev}")
    assert result_of(job)["val_rows"] == 1


def test_a_validation_that_fails_costs_no_step_and_is_made_up_for(job_with, monkeypatch):
    job = job_with("trainer.max_steps=3", "trainer.val_check_interval=2")
    with monkeypatch.context() as patch:
        patch.setattr(Validator, "validate", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            result_of(job)
    assert result_of(job)["resumed_from_step"] == 2
    assert len(history(job, "val_wer")) == 2


def test_training_goes_on_while_a_checkpoint_is_written(job_with, monkeypatch):
    job = job_with("trainer.max_steps=4", "checkpoint.every_n_steps=2")
    save, went_on, at_step_2 = checkpoints.save, threading.Event(), {}

    def slow_save(content, path):
        assert went_on.wait(60)
        save(content, path)

    def look(learner, _batch):
        if learner.steps_done == 2:
            at_step_2.update(
                (name, each.cpu()) for name, each in learner.model.nemo.state_dict().items()
            )
        if learner.steps_done == 3:
            went_on.set()

    monkeypatch.setattr(checkpoints, "save", slow_save)
    with before_each_step(look):
        result_of(job)
    saved = checkpoints.load(RunFolder(job.run_folder).checkpoint(2))
    assert are_identical(saved["state_dict"], at_step_2)
