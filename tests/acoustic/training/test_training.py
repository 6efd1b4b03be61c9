import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from asrflow.acoustic.training import checkpoints, validation
from asrflow.acoustic.training.step import CtcModule
from asrflow.base.files import read_json_lines
from asrflow.scoring.errors import count_errors
from tests.support.training import are_identical, before_each_step, small_job, weights_of

SHORT = ("trainer.max_steps=4", "model.optim.sched.warmup_steps=1")


@pytest.fixture
def job(tmp_path):
    return ["train", "--json", *small_job(tmp_path)]


def lengthen_first_text(manifest, rows):
    records = list(read_json_lines(manifest))
    for record in records[:rows]:
        record["text"] = "ä" * 45
    manifest.write_text("".join(f"{json.dumps(record)}\n" for record in records))


def test_wer_falls(trained):
    history = list(read_json_lines(trained.train.path / "history.jsonl"))
    wers = [record["val_wer"] for record in history if "val_wer" in record]
    assert wers[0] > 0.5
    assert trained.train.metrics["val_wer"] <= min(wers) < 0.2
    assert list(trained.train.path.rglob("events.out.tfevents.*"))


def test_the_terminal_shows_choices_progress_and_results_but_no_chatter(cli, tmp_path):
    result = cli("train", *small_job(tmp_path))
    for expected in ("model.optim.lr", "Expected time", "step  8/24", "The final model is"):
        assert expected in result.err
    assert "evaluate" in result.out
    for chatter in ("[NeMo", "GPU available", "Warning"):
        assert chatter not in result.out + result.err
    [log] = tmp_path.rglob("train.log")
    assert "[NeMo" in log.read_text()


def test_accumulation_gives_the_whole_batchs_gradient(cli, job, tmp_path, monkeypatch):
    gradients, passes = [], []
    monkeypatch.setattr(
        CtcModule,
        "on_before_optimizer_step",
        lambda module, _: gradients.append(
            torch.cat([p.grad.flatten() for p in module.parameters()])
        ),
    )
    no_randomness = [
        "model.encoder.dropout=0", "model.encoder.conv_norm_type=layer_norm",
        "model.preprocessor.dither=0", "model.spec_augment.freq_masks=0",
        "model.spec_augment.time_masks=0", "trainer.max_steps=1",
        "model.optim.sched.warmup_steps=0",
    ]  # fmt: skip
    with before_each_step(lambda _, batch: passes.append(len(batch.micro_batches))):
        for seconds in (100, 7):
            cli(
                *job,
                *no_randomness,
                f"batch.device_seconds={seconds}",
                f"root={tmp_path}/{seconds}",
            )
    assert passes[0] == 1 < passes[1]
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


def test_bf16_trains_with_clipping(cli, job):
    metrics = cli(*job, *SHORT, "trainer.precision=bf16").json["train"]["metrics"]
    assert (metrics["precision"], metrics["steps"], metrics["skipped_steps"]) == (
        "bf16-mixed",
        4,
        0,
    )


def poison(steps):
    return before_each_step(
        lambda module, batch: (
            module.steps_done in steps and batch.micro_batches[0].audio.fill_(torch.nan).any()
        )
    )


def test_a_step_that_is_not_finite_is_skipped_and_counted(cli, job):
    with poison([1]):
        result = cli(*job, *SHORT)
    assert result.json["train"]["metrics"]["skipped_steps"] == 1
    assert all(tensor.isfinite().all() for tensor in weights_of(result.json).values())


def test_training_stops_when_steps_stay_not_finite(cli, job):
    with poison(range(100)):
        result = cli(*job, "trainer.max_steps=100", "batch.seconds=3")
    assert result.status == 1
    assert "not finite in 25 steps in a row" in result.err


def test_blank_output_is_reported_with_what_to_change(cli, job, monkeypatch):
    monkeypatch.setattr(validation, "greedy_texts", lambda _model, _, lengths: [""] * len(lengths))
    message = cli(*job, *SHORT).err
    assert "prints nothing for 5 of 5 dev rows" in message
    assert "tokenizer.vocab_size" in message


def test_rows_that_ctc_cannot_align_are_left_out_up_to_the_limit(cli, job, tmp_path):
    job += [*SHORT, "tokenizer=spe_char"]
    lengthen_first_text(tmp_path / "train.json", 1)
    result = cli(*job)
    assert result.json["train"]["metrics"]["unalignable_rows"] == 1
    assert "Training leaves them out" in result.err

    lengthen_first_text(tmp_path / "train.json", 5)
    refused = cli(*job)
    assert refused.status == 2
    assert "5 of 25 training rows have more tokens" in refused.err


def script_validation(monkeypatch, errors):
    """Make the dev set give these numbers of errors, one validation after another."""
    remaining = iter(errors)

    def validate(*_):
        counts = count_errors(["a " * 9], ["a " * (9 - next(remaining))])
        return validation.Validation(counts, rows=1, blank_rows=0)

    monkeypatch.setattr(validation.Validator, "validate", validate)


@pytest.mark.parametrize(
    ("errors_of_average", "description", "steps"),
    [(1, "the average of the 2 best", [2, 3]), (3, "the best checkpoint, of step 2", [2])],
)
def test_the_final_model_is_the_average_only_where_that_wins(
    cli, job, monkeypatch, errors_of_average, description, steps
):
    script_validation(monkeypatch, [8, 2, 4, 6, 2, errors_of_average])
    seen = {}

    def remember(module, _):
        seen[module.steps_done] = module.model.decoder.decoder_layers[0].weight.detach().clone()

    with before_each_step(remember):
        result = cli(*job, *SHORT, "trainer.val_check_interval=1", "checkpoint.average_best=2").json
    assert description in result["train"]["metrics"]["final_model"]
    expected = torch.stack([seen[step] for step in steps]).mean(0)
    assert torch.allclose(weights_of(result)["decoder.decoder_layers.0.weight"], expected)


@pytest.mark.slow
def test_early_stopping(cli, job, monkeypatch):
    script_validation(monkeypatch, [5, 3, 4, 4, 3, 3])
    overrides = ["trainer.val_check_interval=3", "trainer.early_stopping_patience=2"]
    metrics = cli(*job, *overrides).json["train"]["metrics"]
    assert (metrics["steps"], metrics["stopped_early"]) == (12, True)


@pytest.mark.slow
def test_shards_give_the_same_model(cli, job, tmp_path):
    # Shards hold 16-bit audio, as the converted files do.
    plain = cli(*job, *SHORT).json
    sharded = cli(*job, *SHORT, "shard.enabled=true", f"root={tmp_path / 'sharded'}").json
    assert "shard" in sharded
    assert are_identical(weights_of(plain), weights_of(sharded))


def test_a_sources_weight_reaches_training(cli, job, tmp_path):
    weighted = f"corpus.train=[{{path:'{tmp_path / 'train.json'}',weight:3}}]"
    result = cli(*job, weighted, "trainer.max_steps=11")
    assert "(1.0 epochs)" in result.err
    assert "source_weights" in Path(result.json["train"]["path"], "artifact.json").read_text()


def test_noise_is_mixed_in_at_the_asked_ratio(cli, job, tmp_path):
    soundfile.write(tmp_path / "hum.wav", 0.1 * np.sin(np.arange(22_050) / 9), 22_050)
    (tmp_path / "noise.json").write_text('{"audio_filepath": "hum.wav"}\n')
    noisy = [
        f"augment.noise_manifest={tmp_path / 'noise.json'}",
        "augment.noise_probability=1",
        "augment.noise_snr_db=[10,10]",
    ]
    heard = []
    with before_each_step(lambda _, batch: heard.append(batch.micro_batches[0].audio[0].clone())):
        keys = [cli(*job, *SHORT, *more).json["train"]["key"] for more in ([], noisy)]
    clean, noise = heard[0], heard[4] - heard[0]
    assert keys[0] != keys[1]
    assert clean.square().sum() / noise.square().sum() == pytest.approx(10, rel=0.01)


@pytest.mark.slow
def test_weights_and_biases_gets_the_curves(cli, job, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    assert cli(*job, *SHORT, "trainer.wandb_project=speech").status == 0
    [log] = tmp_path.rglob("run-*.wandb")
    assert b"val_wer" in log.read_bytes()


def test_averaging_keeps_counters_whole(tmp_path):
    for number, value in enumerate((1.0, 2.0)):
        weights = {"weight": torch.tensor(value), "count": torch.tensor(7 + number)}
        checkpoints.save({"state_dict": weights}, tmp_path / f"{number}.pt")
    mean = checkpoints.average([tmp_path / "0.pt", tmp_path / "1.pt"])
    assert (mean["weight"].item(), mean["count"].item()) == (1.5, 7)
