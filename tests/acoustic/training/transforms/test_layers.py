"""The forms that NeMo's layers take in training: compiled, recomputed, frozen and centred."""

import pytest

from asrflow.acoustic.training.run_folder import RunFolder
from tests.support.training import loss_of, result_of

QUIET = ("encoder.n_layers=2", "encoder.dropout=0", "preprocessor.dither=0")
TWO_STEPS = ("trainer.max_steps=2", "optim.sched.warmup_steps=0", "network.encoder.n_layers=2")


def gradient_of(model, rows=2, seconds=1.0):
    import torch

    from asrflow.acoustic.training.memory import made_up_batch
    from asrflow.acoustic.training.step import seed_everything_from

    cpu = torch.device("cpu")
    seed_everything_from(0, device=cpu)
    model.nemo.train().zero_grad()
    loss_of(model, made_up_batch(rows, seconds, cpu)).backward()
    return torch.cat([weight.grad.flatten() for weight in model.nemo.parameters()])


def test_recomputing_activations_keeps_the_gradient_with_dropout_on(model_with):
    from asrflow.acoustic.training.transforms.runner import LayerRunner

    model, passes = model_with("encoder.n_layers=2"), []
    plain = gradient_of(model)
    model.layers[0].feed_forward1.register_forward_hook(lambda *_: passes.append(1))
    with LayerRunner(model.layers, recompute=True).in_place():
        assert gradient_of(model).allclose(plain, atol=1e-5)
    assert len(passes) == 2


@pytest.mark.slow
def test_one_traced_graph_serves_every_layer_and_shape(model_with):
    import torch

    from asrflow.acoustic.training.transforms import TransformSettings, transformed

    model, graphs = model_with(*QUIET), []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    with transformed(model, TransformSettings()) as (_, runner):
        plain = gradient_of(model, 6, 1.7)
        runner.compile(backend)
        assert gradient_of(model, 6, 1.7).allclose(plain, atol=1e-4)
        gradient_of(model, 5, 1.1)
        gradient_of(model, 2, 2.3)
        assert runner.graphs == len(graphs) == 1


@pytest.mark.acceptance
def test_inductors_graphs_are_counted(model_with):
    """It takes minutes. Once this finds one graph for both lengths, `auto` may compile again."""
    import torch

    from asrflow.acoustic.training.transforms import TransformSettings, transformed

    torch.compiler.reset()
    with transformed(model := model_with(*QUIET), TransformSettings()) as (_, runner):
        runner.compile()
        gradient_of(model, 2, 1.7)
        gradient_of(model, 2, 2.3)
        assert runner.graphs == 2


@pytest.mark.slow
def test_a_failing_compiler_costs_a_warning_and_no_step(job_with, monkeypatch, capsys):
    import torch

    def broken(*_, **__):
        raise RuntimeError("no kernel image")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: broken)
    result = result_of(
        job_with(*TWO_STEPS, "trainer.compile=true", "trainer.fast_cpu_layers=false")
    )
    assert (result["steps"], result["skipped_steps"], result["compiled"]) == (2, 0, False)
    assert "torch.compile failed (no kernel image)" in capsys.readouterr().err


@pytest.mark.slow
def test_frozen_layers_keep_their_weights_and_statistics(job_with):
    from asrflow.acoustic.training.checkpoints import load

    result_of(
        job := job_with(*TWO_STEPS, "trainer.freeze_layers=1", "trainer.val_check_interval=1")
    )
    first, second = (load(RunFolder(job.run_folder).checkpoint(n))["state_dict"] for n in (1, 2))
    moved = {name for name in first if not first[name].equal(second[name])}
    assert "encoder.layers.1.conv.batch_norm.running_mean" in moved
    assert "encoder.layers.1.feed_forward1.linear1.weight" in moved
    assert not [name for name in moved if "pre_encode" in name or "encoder.layers.0." in name]


def test_a_centred_step_is_the_step_that_centred_features_would_give():
    from copy import deepcopy
    from types import SimpleNamespace

    import torch

    from asrflow.acoustic.training.optimiser import CentredInput

    torch.manual_seed(0)
    features, plain = torch.randn(2, 1, 9, 9), torch.nn.Conv2d(1, 4, 3)
    raw, layer = 3 * features - 10, deepcopy(plain)
    centring = CentredInput(SimpleNamespace(pre_encode=SimpleNamespace(conv=[layer])), -10)
    centring.to_raw()
    plain(features).square().mean().backward()
    layer(raw).square().mean().backward()
    with centring:
        for each in (plain, layer):
            torch.optim.SGD(each.parameters(), 0.5).step()
    assert layer(raw).allclose(plain(features), atol=1e-4)
