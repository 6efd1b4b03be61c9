"""Real training on two CPU ranks. Each run costs two imports of NeMo, so each shows a lot."""

import json
import shutil
import signal
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from asrflow.acoustic.training.run_folder import unfinished_runs
from asrflow.base.files import read_json_lines
from tests.support.cluster import (
    ASRFLOW,
    TORCHRUN,
    is_alive,
    started,
    watch,
)
from tests.support.training import DEV_ROWS, TRAIN_ROWS, are_identical, small_job, train_stage
from tests.support.waiting import wait_until

WITH_EVERYTHING_ON = (
    "batch.workers=2",
    "batch.device_seconds=4",
    "augment.speeds=[0.9,1.0,1.1]",
    "checkpoint.every_n_steps=5",
    "trainer.precision=bf16",
)
WITH_NO_CHANCE = (
    "model.encoder.dropout=0",
    "model.preprocessor.dither=0",
    "model.spec_augment.freq_masks=0",
    "model.spec_augment.time_masks=0",
    "augment.speeds=[1.0]",
)


def curve(folder):
    records = read_json_lines(Path(folder, "history.jsonl"))
    return [record["loss"] for record in records if "loss" in record]


def assert_rows_are_shared_out(notes, steps):
    """Each epoch has every row once, and both ranks have a part in it."""
    by_step = defaultdict(list)
    for note in notes.having("rows"):
        by_step[note["step"]] += [(row, note["rank"]) for row in note["rows"]]
    loaded = [pair for step in range(steps) for pair in by_step[step]]
    assert len(loaded) >= 4 * TRAIN_ROWS
    for start in range(0, len(loaded) - TRAIN_ROWS + 1, TRAIN_ROWS):
        rows, ranks = zip(*loaded[start : start + TRAIN_ROWS], strict=True)
        assert sorted(rows) == list(range(TRAIN_ROWS))
        assert min(ranks.count(0), ranks.count(1)) >= TRAIN_ROWS // 3


@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit_under_torchrun_and_on_one_device(monkeypatch, tmp_path):
    from asrflow.acoustic.training.checkpoints import load

    job = small_job(tmp_path, *WITH_EVERYTHING_ON)
    first = watch(monkeypatch, tmp_path / "first", hold_at=23)
    with started(*ASRFLOW, "train", *job, "trainer.devices=2") as command:
        workers = first.waiting(2)
        wait_until((first.folder / "step-00000020.ckpt").exists)
        command.kill()
    micro_batches = first.having("rows")
    ranks = [note["parent"] for note in micro_batches]
    wait_until(lambda: not any(map(is_alive, [*workers, *ranks])), 30)
    assert_rows_are_shared_out(first, steps=20)
    assert len({note["loader"] for note in micro_batches}) == 4
    assert len(micro_batches) >= 2 * 2 * 20, "gradients were not accumulated"
    [killed] = unfinished_runs(tmp_path / "workspace")

    def workspace_at_step_10(name):
        shutil.copytree(killed.path, folder := tmp_path / name / "runs" / killed.key)
        for checkpoint in folder.glob("*.ckpt"):
            checkpoint.unlink()
        shutil.copy(first.folder / "step-00000010.ckpt", folder)
        return f"root={tmp_path / name}"

    second = watch(monkeypatch, tmp_path / "second")
    launcher = [*TORCHRUN, "--standalone", "--nproc-per-node=2", "-m", "asrflow", "train", "--json"]
    shards = ("shard.enabled=true", "shard.rows_per_shard=10")
    with started(*launcher, *job, *shards, workspace_at_step_10("torchrun")) as command:
        output, errors = command.communicate(timeout=900)
    assert command.returncode == 0, errors
    result = json.loads(output)
    assert list(result) == ["merge", "tokenizer", "shard", "train", "evaluate"]
    assert not any(stage["reused"] for stage in result.values())
    assert "Waiting for process" not in errors
    metrics, scored = result["train"]["metrics"], result["evaluate"]["metrics"]["dev"]
    expected = {"devices": 2, "precision": "bf16-mixed", "skipped_steps": 0}
    assert metrics.items() >= (expected | {"resumed_from_step": 10}).items()
    assert (metrics["val_rows"], metrics["val_words"]) == (DEV_ROWS, scored["words"])
    assert metrics["val_cer"] == pytest.approx(scored["cer"], abs=0.02)
    at_20 = (load(notes.folder / "step-00000020.ckpt")["state_dict"] for notes in (first, second))
    assert are_identical(*at_20)
    losses = curve(result["train"]["path"])
    assert losses[:2] == curve(killed.path)[:2]
    assert losses[-1] < losses[0]

    alone = train_stage(*job, workspace_at_step_10("alone"))
    assert alone.metrics.items() >= {"resumed_from_step": 10, "steps": 24, "devices": 1}.items()
    assert curve(alone.path) == pytest.approx(losses, rel=0.1)


@pytest.mark.slow
def test_two_ranks_follow_the_loss_curve_of_one_and_save_on_a_signal(monkeypatch, tmp_path):
    """With nothing random left, only rounding may differ."""
    batch_norm = ("model.encoder.conv_norm_type=batch_norm", "trainer.log_every_n_steps=1")
    job = small_job(tmp_path, *WITH_NO_CHANCE, *batch_norm)
    one = train_stage(*job, f"root={tmp_path / 'one'}")
    notes = watch(monkeypatch, tmp_path / "notes", hold_at=20)
    with started(*ASRFLOW, "train", *job, "trainer.devices=2", "batch.device_seconds=4") as command:
        notes.waiting(2)
        command.terminate()
        errors = command.communicate(timeout=120)[1]
    assert command.returncode == 128 + signal.SIGTERM, errors
    [two] = unfinished_runs(tmp_path / "workspace")
    assert "after step 21 of 24" in errors
    assert two.checkpoints()[-1] == two.checkpoint(21)
    assert two.key == one.key
    micro_batches = Counter((note["step"], note["rank"]) for note in notes.having("rows"))
    assert any(micro_batches[step, 0] != micro_batches[step, 1] for step in range(6))
    assert curve(two.path)[:6] == pytest.approx(curve(one.path)[:6], abs=1e-3)
    assert curve(two.path)[:20] == pytest.approx(curve(one.path)[:20], rel=1e-4)
    assert curve(two.path)[-1] < 0.9 * curve(two.path)[0]


@pytest.mark.acceptance
def test_two_ranks_learn_the_demo(cli, tmp_path):
    job = (f"root={tmp_path}", "trainer.accelerator=cpu", "trainer.devices=2")
    assert cli("train", "--json", *job).json["evaluate"]["metrics"]["test"]["wer"] <= 0.05
