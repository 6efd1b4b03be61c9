"""The training step through its `cuda` branches."""

import json
import os
from collections import Counter

import pytest
import torch
from nemo.collections.asr.parts.submodules.transducer_decoding import label_looping_base

from asrflow.acoustic.heads import transducer
from asrflow.acoustic.model.weights import weights_in
from asrflow.acoustic.training.checkpoints import load
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.signals import Interrupted
from tests.gpu.on_device.steps import WITH_NO_CHANCE, history, operators_by_step, waits_among
from tests.support.training import are_identical, result_of, signal_during, train_stage

FP16 = ("trainer.precision=16-mixed", "trainer.max_steps=14", "trainer.val_check_interval=99")
# At torch's own first scale a step would overflow, and be skipped.
SMALL_LOSS_SCALE = ("cuda", 16.0, 2, 0.5, 99, True)
CHECK_FOR_CUDA_GRAPHS = "check_cuda_python_cuda_graphs_conditional_nodes_supported"
RECIPES = {
    "bf16": (
        *("optim.name=muon", "trainer.interctc_weight=0.3", "augment.distortion=1"),
        "batch.device_seconds=7",
    ),
    "fp16": FP16,
}


@pytest.fixture(scope="module")
def runs(job_with):
    def run(changes):
        with operators_by_step() as operators:
            return (job := job_with(*changes)), result_of(job), operators

    return {name: run(changes) for name, changes in RECIPES.items()}


@pytest.mark.parametrize(("recipe", "precision"), [("bf16", "bf16-mixed"), ("fp16", "16-mixed")])
def test_the_loss_falls_in_half_precision(runs, recipe, precision):
    job, result, operators = runs[recipe]
    assert (result["accelerator"], result["precision"]) == ("cuda", precision)
    half = torch.float16 if recipe == "fp16" else torch.bfloat16
    assert half in {each.dtype for each in operators[2] if each.name == "addmm"}
    losses = history(job, "loss")
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize(("recipe", "most"), [("bf16", 1), ("fp16", 2)])
def test_the_host_waits_at_most_twice_a_step_beside_the_ctc_loss(runs, recipe, most):
    job, _, operators = runs[recipe]
    for step in range(2, job.max_steps):
        waits = waits_among(operators[step])
        assert 0 < len(waits) <= most, "\n".join(waits)


def test_fp16s_backward_pass_keeps_attention_out_of_fp16(runs):
    products = [each for each in runs["fp16"][2][2] if each.name == "bmm"]
    assert {each.dtype for each in products if each.in_backward} == {torch.bfloat16}


@pytest.mark.parametrize(
    ("recipe", "update"), [("bf16", "_fused_adamw_"), ("fp16", "_foreach_addcdiv_")]
)
def test_adamw_updates_all_weights_at_once(runs, recipe, update):
    job, _, operators = runs[recipe]
    names = Counter(each.name for each in operators[job.max_steps - 1])
    assert names[update] in (1, 2)
    assert not names["addcdiv_"]


def test_fp16s_optimiser_gets_the_gradient_without_the_loss_scale(job_with, monkeypatch):
    def first_gradient(precision):
        one_step = ("trainer.max_steps=1", "trainer.gradient_clip_val=0")
        result_of(job := job_with(*WITH_NO_CHANCE, *one_step, f"trainer.precision={precision}"))
        [optimiser] = load(RunFolder(job.run_folder).checkpoint(1))["optimizer_states"]
        return torch.cat([state["exp_avg"].flatten() for state in optimiser["state"].values()])

    monkeypatch.setattr(torch.amp.GradScaler.__init__, "__defaults__", SMALL_LOSS_SCALE)
    exact, half = first_gradient("32-true"), first_gradient("16-mixed")
    assert 0 < (half - exact).norm() < 0.02 * exact.norm()


def test_fp16_resumes_bit_for_bit_with_its_loss_scale(runs, job_with):
    unbroken, result, _ = runs["fp16"]
    assert 0 < result["skipped_steps"] < 10
    job = job_with(*FP16)
    with signal_during(11), pytest.raises(Interrupted):
        result_of(job)
    resumed = result_of(job)
    assert (resumed["resumed_from_step"], resumed["skipped_steps"]) == (11, result["skipped_steps"])
    assert are_identical(
        *(weights_in(RunFolder(each.run_folder).model) for each in (job, unbroken))
    )


def test_a_gpu_follows_the_losses_of_a_cpu(job_with, monkeypatch):
    """Its features and its padding are not the CPU's."""
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "ALLOC" not in k})
    on_cpu = job_with(*WITH_NO_CHANCE, "trainer.accelerator=cpu")
    on_gpu = job_with(*WITH_NO_CHANCE, "batch.workers=1")
    assert [result_of(job)["accelerator"] for job in (on_cpu, on_gpu)] == ["cpu", "cuda"]
    assert history(on_gpu, "loss") == pytest.approx(history(on_cpu, "loss"), rel=1e-4)
    assert os.environ["PYTORCH_CUDA_ALLOC_CONF"] == "expandable_segments:True"


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_a_transducer_follows_the_losses_of_a_cpu(small, job_with, monkeypatch, precision):
    head = transducer.sections(small.network["encoder"], None)
    head["decoder"]["prednet"]["dropout"] = head["joint"]["jointnet"]["dropout"] = 0
    changes = (*WITH_NO_CHANCE, f"network={json.dumps(head)}", "trainer.interctc_weight=0")
    changes += ("trainer.max_steps=3",)
    monkeypatch.setattr(torch.amp.GradScaler.__init__, "__defaults__", SMALL_LOSS_SCALE)
    # NeMo would ask the driver whether it has CUDA graphs. Validation must take none, even so.
    monkeypatch.setattr(label_looping_base, CHECK_FOR_CUDA_GRAPHS, lambda: None)
    on_cpu = job_with(*changes, "trainer.accelerator=cpu")
    on_gpu = job_with(*changes, f"trainer.precision={precision}")
    assert [result_of(job)["accelerator"] for job in (on_cpu, on_gpu)] == ["cpu", "cuda"]
    assert history(on_gpu, "loss") == pytest.approx(history(on_cpu, "loss"), rel=0.01)


def test_fine_tuning_keeps_what_the_parent_knows(trained, trained_copy, small):
    corpus = [f"corpus.{name}={small.workspace.parent / name}.json" for name in ("train", "dev")]
    tuned = train_stage(
        f"root={trained_copy}",
        *corpus,
        "init_from=shared",
        "trainer.devices=1",
        "trainer.max_steps=2",
        "trainer.freeze_encoder_steps=1",
        "trainer.compare_with_start=false",
        "model.optim.lr=1e-5",
        "batch.seconds=6",
        "batch.buckets=2",
        "batch.workers=0",
        f"tokenizer.dir={trained.tokenizer.path}",
    )
    assert tuned.metrics.items() >= {"accelerator": "cuda", "val_wer": 0, "steps": 2}.items()
    before, after = (weights_in(each.path / "model.nemo") for each in (trained.train, tuned))
    name = "encoder.layers.0.feed_forward1.linear1.weight"
    assert not after[name].equal(before[name])
