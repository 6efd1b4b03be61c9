"""Training NeMo's real model."""

import json

from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.files import read_json_lines
from tests.support.training import (
    before_each_step,
    not_finite_during,
    replaced_layers,
    result_of,
    small_job,
    train_stage,
)

SHORT = ("trainer.max_steps=4", "optim.sched.warmup_steps=1")


def final_weights(job):
    from asrflow.acoustic.model.weights import weights_in

    return weights_in(RunFolder(job.run_folder).model)


def test_a_plain_run_takes_the_fast_layers_and_shows_progress_but_no_chatter(cli, tmp_path):
    job = small_job(tmp_path, "tokenizer=spe_char")
    rows = list(read_json_lines(tmp_path / "train.json"))
    rows[0]["text"] = "ä" * 45
    (tmp_path / "train.json").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    replaced = set()
    with before_each_step(lambda learner, _: replaced.update(replaced_layers(learner.model.nemo))):
        result = cli("train", *job)
    assert {type(layer).__name__ for layer in replaced} == {
        "FilterbankFeatures", "MaskedConvSequential", "RelPositionMultiHeadAttention",
        "ConformerConvolution", "Dropout", "ConformerLayer", "BatchNorm1d",
    }  # fmt: skip
    for expected in ("model.optim.lr", "Expected time", "step  8/24", "The final model is"):
        assert expected in result.err
    assert "evaluate" in result.out
    for chatter in ("[NeMo", "GPU available", "Warning"):
        assert chatter not in result.out + result.err
    trained = train_stage(*job)
    assert "[NeMo" in (trained.path / "train.log").read_text()
    assert list(trained.path.rglob("events.out.tfevents.*"))
    assert "Training leaves them out" in result.err
    assert trained.metrics["unalignable_rows"] == 1
    assert not list((tmp_path / "workspace/runs").iterdir())


def test_nemos_own_layers_train_in_bf16_as_on_a_gpu(job_with):
    stock = ("trainer.fast_cpu_layers=false", "trainer.precision=bf16")
    job = job_with(*stock, "trainer.max_steps=8", "trainer.log_every_n_steps=4")
    replaced = set()
    with before_each_step(lambda learner, _: replaced.update(replaced_layers(learner.model.nemo))):
        metrics = result_of(job)
    assert {type(layer).__name__ for layer in replaced} == {"ConformerLayer", "BatchNorm1d"}
    assert metrics.items() >= {"precision": "bf16-mixed", "steps": 8, "skipped_steps": 0}.items()
    history = read_json_lines(RunFolder(job.run_folder).history)
    first_epoch, second_epoch = (record["loss"] for record in history if "loss" in record)
    assert second_epoch < first_epoch


def test_accumulation_gives_the_whole_batchs_gradient(job_with, monkeypatch):
    import torch

    gradients, parts, clip = [], [], torch.nn.utils.clip_grad_norm_

    def keep_gradient(weights, *limit, **options):
        gradients.append(torch.cat([weight.grad.flatten() for weight in weights]))
        return clip(weights, *limit, **options)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", keep_gradient)
    no_chance = [
        "network.encoder.dropout=0",
        "network.preprocessor.dither=0", "network.spec_augment.freq_masks=0",
        "network.spec_augment.time_masks=0", "trainer.max_steps=1", "optim.sched.warmup_steps=0",
    ]  # fmt: skip
    with before_each_step(lambda _, batch: parts.append(len(batch.micro_batches))):
        for seconds in (100, 7):
            result_of(job_with(*no_chance, f"batch.device_seconds={seconds}"))
    assert parts[0] == 1 < parts[1]
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


def test_a_step_that_is_not_finite_is_skipped_and_counted(job_with, capfd):
    job = job_with(*SHORT)
    with not_finite_during([2]):
        assert result_of(job)["skipped_steps"] == 1
    assert "1 steps were skipped" in capfd.readouterr().err
    assert all(tensor.isfinite().all() for tensor in final_weights(job).values())
