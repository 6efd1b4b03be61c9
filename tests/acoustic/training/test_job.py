"""From the config to the job and its batches, with no training."""

import json
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from pydantic import ValidationError

from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.files import read_json_lines
from asrflow.base.settings import dotted_items
from asrflow.config.compose import compose_config
from tests.support.training import frozen_job, result_of, small_job


def first_audio(job):
    from asrflow.acoustic.training.data.loader import StepDataset
    from asrflow.acoustic.training.data.sampler import Sampler
    from asrflow.acoustic.training.distributed.rank import Rank

    index = np.load(RunFolder(job.run_folder).row_index)
    sampler = Sampler(index, job.batch.seconds, job.batch.buckets, job.augment.speeds, job.seed)
    return (
        StepDataset(job, index, sampler, Rank.from_environment(job), 100)[0].micro_batches[0].audio
    )


def test_a_job_takes_auto_only_where_the_hardware_decides(job_with):
    config = compose_config()
    names = {"trainer", "batch", "augment", "checkpoint"}
    sections = config.model_dump(include=names) | {"optim": config.model.optim.model_dump()}
    taken = set()
    for key in (key for key, value in dotted_items(sections) if value == "auto"):
        with suppress(ValidationError):
            job_with(f"{key}=auto")
            taken.add(key)
    assert taken == {
        "trainer.accelerator", "trainer.devices", "trainer.threads",
        "trainer.compile", "trainer.recompute_activations", "trainer.precision",
        "batch.device_seconds", "batch.workers",
    }  # fmt: skip


def test_the_switch_for_the_fast_layers_enters_the_key_only_when_off(small, tmp_path):
    stock = frozen_job(*small_job(tmp_path, "trainer.fast_cpu_layers=false"))
    assert "fast_cpu_layers" not in small.keyed["settings"]["trainer"]
    assert stock.run_folder.name != small.run_folder.name


@pytest.mark.parametrize("key", ["gain_db", "noise_snr_db"])
def test_a_reversed_range_is_refused_before_any_work(cli, tmp_path, key):
    words = [f"augment.{key}=[6,-10]"]
    result = cli("train", f"root={tmp_path / 'workspace'}", *words)
    assert result.status == 2
    assert result.err == (
        f"error: augment.{key}=[6, -10]: should have the lower end first, as in [-10,6]\n"
    )
    assert not (tmp_path / "workspace").exists()


def test_too_many_rows_that_ctc_cannot_align_are_refused(cli, tmp_path):
    job = small_job(tmp_path, "tokenizer=spe_char")
    rows = list(read_json_lines(tmp_path / "train.json"))
    rows[:5] = [row | {"text": "ä" * 45} for row in rows[:5]]
    (tmp_path / "train.json").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    refused = cli("train", *job)
    assert refused.status == 2
    assert "5 of 25 training rows have more tokens" in refused.err


@pytest.mark.usefixtures("toy")
def test_a_sources_weight_reaches_training_and_the_key(tmp_path, capfd):
    weighted = f"corpus.train=[{{path:'{tmp_path / 'train.json'}',weight:3}}]"
    result_of(job := frozen_job(*small_job(tmp_path, weighted, "trainer.max_steps=11")))
    assert "(1.0 epochs)" in capfd.readouterr().err
    assert "source_weights" in job.keyed["settings"]


def test_shards_give_the_same_key_and_audio(small, tmp_path):
    sharded = frozen_job(*small_job(tmp_path, "shard.enabled=true"))
    assert sharded.shard_folder
    assert sharded.run_folder.name == small.run_folder.name
    assert first_audio(sharded).equal(first_audio(small))


def test_noise_is_mixed_in_at_the_asked_ratio(tmp_path):
    soundfile.write(tmp_path / "hum.wav", 0.1 * np.sin(np.arange(22_050) / 9), 22_050)
    (tmp_path / "noise.json").write_text('{"audio_filepath": "hum.wav"}\n')
    job = small_job(tmp_path, "augment.noise_probability=1", "augment.noise_snr_db=[10,10]")
    plain = frozen_job(*job)
    noisy = frozen_job(*job, f"augment.noise_manifest={tmp_path / 'noise.json'}")
    assert noisy.run_folder != plain.run_folder
    clean = first_audio(plain)[0]
    noise = first_audio(noisy)[0] - clean
    assert clean.square().sum() / noise.square().sum() == pytest.approx(10, rel=0.01)
