"""Real training on two CPU ranks. Each run costs two imports of NeMo, so each shows a lot."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from asrflow.base.files import read_json, read_json_lines
from tests.support.cluster import (
    ASRFLOW,
    TORCHRUN,
    is_alive,
    started,
    watch,
)
from tests.support.training import DEV_ROWS, TRAIN_ROWS, small_job
from tests.support.waiting import wait_until

WITH_EVERYTHING_ON = (
    "batch.workers=2",
    "batch.device_seconds=4",
    "augment.speeds=[0.9,1.0,1.1]",
    "checkpoint.every_n_steps=5",
)
WITH_NO_CHANCE = (
    "model.encoder.dropout=0",
    "model.encoder.conv_norm_type=layer_norm",
    "model.preprocessor.dither=0",
    "model.spec_augment.freq_masks=0",
    "model.spec_augment.time_masks=0",
    "augment.speeds=[1.0]",
)


def weights(result):
    from asrflow.acoustic.model.model import AcousticModel

    return AcousticModel.restore(Path(result["train"]["path"], "model.nemo")).nemo.state_dict()


def curve(result, field):
    records = read_json_lines(Path(result["train"]["path"], "history.jsonl"))
    return [record[field] for record in records if field in record]


def assert_rows_are_shared_out(notes):
    """Each epoch has every row once, and both ranks have a part in it."""
    by_step = defaultdict(list)
    for note in notes.having("rows"):
        by_step[note["step"]] += [(row, note["rank"]) for row in note["rows"]]
    assert len(by_step) == 24
    loaded = [pair for step in sorted(by_step) for pair in by_step[step]]
    for start in range(0, len(loaded) - TRAIN_ROWS + 1, TRAIN_ROWS):
        rows, ranks = zip(*loaded[start : start + TRAIN_ROWS], strict=True)
        assert sorted(rows) == list(range(TRAIN_ROWS))
        assert min(ranks.count(0), ranks.count(1)) >= TRAIN_ROWS // 3


def assert_dev_rows_count_once(result):
    trained, scored = result["train"]["metrics"], result["evaluate"]["metrics"]["dev"]
    assert (trained["val_rows"], trained["val_words"]) == (DEV_ROWS, scored["words"])
    assert trained["val_cer"] == pytest.approx(scored["cer"], abs=0.02)


@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit_and_on_one_device(cli, monkeypatch, tmp_path):
    def job(name, devices=2):
        return small_job(tmp_path / name, *WITH_EVERYTHING_ON, f"trainer.devices={devices}")

    notes = watch(monkeypatch, tmp_path / "unbroken-notes")
    unbroken = cli("train", "--json", *job("unbroken")).json
    assert unbroken["train"]["metrics"]["devices"] == 2
    assert_rows_are_shared_out(notes)
    assert_dev_rows_count_once(unbroken)
    passes = notes.having("rows")
    assert len({note["loader"] for note in passes}) == 4
    assert len(passes) >= 2 * 2 * 24, "gradients were not accumulated"

    notes = watch(monkeypatch, tmp_path / "killed-notes", hold_at=13)
    with started(*ASRFLOW, "train", *job("killed")) as command:
        workers = notes.waiting(2)
        wait_until(lambda: list(tmp_path.glob("killed/workspace/runs/*/step-*10.ckpt")))
        command.kill()
    ranks = [note["parent"] for note in notes.having("rows")]
    wait_until(lambda: not any(map(is_alive, [*workers, *ranks])), 30)
    shutil.copytree(tmp_path / "killed", tmp_path / "moved", symlinks=True)

    watch(monkeypatch, tmp_path / "resumed-notes")
    resumed = cli("train", "--json", *job("killed")).json
    assert resumed["train"]["metrics"]["resumed_from_step"] == 10
    expected, found = weights(unbroken), weights(resumed)
    assert [name for name in expected if not expected[name].equal(found[name])] == []
    assert curve(resumed, "loss")[-1] == curve(unbroken, "loss")[-1]

    alone = cli("train", "--json", *job("moved", devices=1)).json
    metrics = alone["train"]["metrics"]
    assert (metrics["resumed_from_step"], metrics["steps"], metrics["devices"]) == (10, 24, 1)
    assert curve(alone, "loss") == pytest.approx(curve(unbroken, "loss"), rel=0.1)


@pytest.mark.slow
def test_two_ranks_follow_the_loss_curve_of_one(cli, tmp_path):
    """With nothing random left, only rounding may differ."""
    steps = ("trainer.max_steps=60", "trainer.val_check_interval=30")
    one, two = (
        cli("train", "--json", *small_job(tmp_path / name, *WITH_NO_CHANCE, *steps, *more)).json
        for name, more in (("one", ()), ("two", ("trainer.devices=2", "batch.device_seconds=4")))
    )
    assert one["train"]["key"] == two["train"]["key"]
    assert curve(two, "loss") == pytest.approx(curve(one, "loss"), rel=1e-4)
    assert curve(two, "loss")[-1] < 0.9 * curve(two, "loss")[0]


@pytest.mark.slow
def test_torchrun_trains_in_bf16_from_shards(monkeypatch, tmp_path):
    notes = watch(monkeypatch, tmp_path / "notes")
    job = small_job(
        tmp_path, "trainer.precision=bf16", "shard.enabled=true", "shard.rows_per_shard=10"
    )
    launcher = [*TORCHRUN, "--standalone", "--nproc-per-node=2"]
    with started(*launcher, "-m", "asrflow", "train", "--json", *job) as command:
        output, errors = command.communicate(timeout=900)
    assert command.returncode == 0, errors
    result = json.loads(output)
    assert list(result) == ["merge", "tokenizer", "shard", "train", "evaluate"]
    assert not any(stage["reused"] for stage in result.values())
    assert "Waiting for process" not in errors
    metrics = read_json(Path(result["train"]["path"], "artifact.json"))["metrics"]
    assert (metrics["devices"], metrics["precision"]) == (2, "bf16-mixed")
    assert metrics["skipped_steps"] == 0
    assert curve(result, "loss")[-1] < curve(result, "loss")[0]
    assert_rows_are_shared_out(notes)
    assert_dev_rows_count_once(result)


@pytest.mark.acceptance
def test_two_ranks_learn_the_demo(cli, tmp_path):
    job = (f"root={tmp_path}", "trainer.accelerator=cpu", "trainer.devices=2")
    assert cli("train", "--json", *job).json["evaluate"]["metrics"]["test"]["wer"] <= 0.05
