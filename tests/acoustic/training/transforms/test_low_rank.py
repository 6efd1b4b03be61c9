"""Adapting a parent: low-rank weights, its batch norm, and checkpoints of what trains."""

import pytest

from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.errors import UserError
from asrflow.base.signals import Interrupted
from tests.support.training import are_identical, before_each_step, result_of, signal_during

TWO_LAYERS = "encoder.n_layers=2"


@pytest.fixture
def parent(model_with, tmp_path):
    model = model_with(TWO_LAYERS)
    for name, statistic in model.nemo.named_buffers():
        if "running_" in name:
            statistic.uniform_(0.5, 1.5)
    model.save(tmp_path / "parent.nemo")
    return tmp_path / "parent.nemo"


@pytest.fixture
def adapting(job_with, parent):
    def make(*changes):
        short = ("trainer.max_steps=3", "optim.sched.warmup_steps=1", "batch.seconds=6")
        start = (f"init_from={parent}", f"network.{TWO_LAYERS}", "trainer.freeze_batch_norm=true")
        return job_with(*short, *start, "trainer.lora_rank=2", *changes)

    return make


def weights(path):
    from asrflow.acoustic.model.weights import weights_in

    return weights_in(path)


def test_merged_weights_compute_what_the_low_rank_ones_did(model_with):
    import torch

    from asrflow.acoustic.training.transforms.low_rank import low_rank, low_rank_weights

    model, clip = model_with(), torch.randn(8000).numpy()
    model.nemo.eval()
    names, [before] = [*model.nemo.state_dict()], model.log_probs([clip])
    with low_rank(model.layers, 2, seed=0):
        assert model.log_probs([clip])[0].equal(before)
        for weight in low_rank_weights(model.encoder):
            weight.data.normal_(std=0.1)
        [adapted] = model.log_probs([clip])
    assert not adapted.allclose(before, atol=0.01)
    torch.testing.assert_close(model.log_probs([clip])[0], adapted, atol=1e-4, rtol=0)
    assert [*model.nemo.state_dict()] == names


def test_in_bf16_the_parent_keeps_its_exact_weights_but_for_a_low_rank_change(adapting, parent):
    import torch

    from asrflow.acoustic.training import checkpoints

    settings = ("trainer.precision=bf16", "trainer.freeze_layers=1")
    unbroken, job, held = adapting(*settings), adapting(*settings), set()

    def look(learner, _):
        held.add(learner.model.layers[1].feed_forward1.linear1.weight.dtype)

    with before_each_step(look):
        result_of(unbroken)
    assert held == {torch.bfloat16}
    old, new = weights(parent), weights(RunFolder(unbroken.run_folder).model)
    changed = {name for name in old if not old[name].equal(new[name])}
    matrices = {name for name in changed if not name.startswith("decoder.")}
    assert len(changed - matrices) == 2
    assert len(matrices) == 8
    for name in matrices:
        assert name.startswith("encoder.layers.1.")
        assert torch.linalg.matrix_rank(new[name] - old[name], atol=1e-6) == 2

    with signal_during(2), pytest.raises(Interrupted):
        result_of(job)
    assert result_of(job)["resumed_from_step"] == 2
    folder = RunFolder(job.run_folder)
    assert are_identical(weights(folder.model), new)
    for path in (folder.checkpoint(3), folder.best_weights(3)):
        saved = checkpoints.load(path)["state_dict"]
        assert not [name for name in saved if "layers." in name and name.endswith("1.weight")]
    checkpoints.write_snapshot(folder.checkpoint(3), snapshot := folder.path / "snapshot.nemo")
    assert are_identical(weights(snapshot), new)

    with parent.open("ab") as file:
        file.write(bytes(512))
    with pytest.raises(UserError, match=r"parent\.nemo, which is gone or has changed"):
        result_of(job)


def test_a_blend_keeps_its_share_of_the_low_rank_change(adapting):
    import torch

    from asrflow.acoustic.training.final_weights import Weights

    result_of(job := adapting("trainer.compare_with_start=true"))

    def change(share):
        found = Weights([3], share).read(RunFolder(job.run_folder))
        layer = "encoder.layers.0.self_attn.linear_v"
        return found[f"{layer}.lora_up"] @ found[f"{layer}.lora_down"]

    torch.testing.assert_close(change(0.5), change(1) / 2, atol=1e-9, rtol=1e-5)


@pytest.mark.parametrize("is_frozen", [True, False])
def test_steps_that_learn_nothing_leave_the_parent_as_it_was(adapting, parent, is_frozen):
    settings = ("trainer.lora_rank=0", "optim.lr=1e-30", f"trainer.freeze_batch_norm={is_frozen}")
    result_of(job := adapting(*settings))
    old, new = weights(parent), weights(RunFolder(job.run_folder).model)
    moved = {name.rpartition(".")[2] for name in old if not old[name].allclose(new[name])}
    assert moved == (set() if is_frozen else {"running_mean", "running_var"})


def test_a_child_of_the_lower_layers_has_a_new_head_on_outputs_of_unit_gain(adapting, parent):
    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.training import checkpoints

    loud = AcousticModel.restore(parent, "cpu")
    loud.layers[0].norm_out.weight.data.fill_(7)
    loud.save(parent)
    unbroken, job = (adapting("network.encoder.n_layers=1", "has_new_head=true") for _ in "12")
    result_of(unbroken)
    old, new = weights(parent), weights(RunFolder(unbroken.run_folder).model)
    assert set(new) == {name for name in old if not name.startswith("encoder.layers.1.")}
    kept = "encoder.layers.0.conv.depthwise_conv.weight"
    assert new[kept].equal(old[kept])
    assert new["encoder.layers.0.norm_out.weight"].eq(1).all()

    with signal_during(2), pytest.raises(Interrupted):
        result_of(job)
    result_of(job)
    folder = RunFolder(job.run_folder)
    checkpoints.write_snapshot(folder.checkpoint(3), snapshot := folder.path / "snapshot.nemo")
    assert are_identical(weights(folder.model), new)
    assert are_identical(weights(snapshot), new)
