import copy

import pytest


def make_model():
    from torch import nn

    encoder = {
        "wide": nn.Linear(48, 16),
        "tall": nn.Linear(16, 48),
        "pointwise": nn.Conv1d(16, 32, 1),
        "depthwise": nn.Conv1d(16, 16, 3, groups=16),
        "linear_pos": nn.Linear(16, 16),
    }
    return nn.ModuleDict({"encoder": nn.ModuleDict(encoder), "decoder": nn.Linear(16, 5)})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_matrices_move_as_under_torchs_muon_and_the_rest_as_under_adamw(dtype):
    import torch

    from asrflow.acoustic.training import muon

    if not hasattr(torch.optim, "Muon"):
        pytest.skip("needs torch 2.9")
    torch.manual_seed(0)
    model = make_model()
    start = copy.deepcopy(model.state_dict())
    ours = muon.Muon(model, model.encoder, getattr(torch, dtype), lr=0.01, weight_decay=0.1)
    twins = {name: torch.nn.Parameter(weight.squeeze().clone()) for name, weight in start.items()}
    matrices = [f"encoder.{name}.weight" for name in ("wide", "tall", "pointwise")]
    others = [twin for name, twin in twins.items() if name not in matrices]
    # torch scales a step to 0.2 of the rate.
    scale = muon.STEP_SIZE / 0.2
    peers = [
        torch.optim.Muon(
            [twins[name] for name in matrices],
            lr=0.01 * scale,
            weight_decay=0.1 / scale,
            ns_steps=muon.ROUNDS,
            adjust_lr_fn="match_rms_adamw",
        ),
        torch.optim.AdamW([twin for twin in others if twin.dim() > 1], 0.01, weight_decay=0.1),
        torch.optim.AdamW([twin for twin in others if twin.dim() == 1], 0.01, weight_decay=0),
    ]
    for _ in range(4):
        for name, weight in model.named_parameters():
            weight.grad = torch.randn_like(weight)
            twins[name].grad = weight.grad.squeeze().clone()
        for optimiser in (ours, *peers):
            optimiser.step()
    for name, weight in model.named_parameters():
        # torch's Muon works in bfloat16.
        tolerance = 0.03 if name in matrices else 1e-5
        moved = (weight - start[name]).norm()
        assert (weight.squeeze() - twins[name]).norm() < tolerance * moved, name


def test_a_matrix_with_no_gradient_stays_and_one_of_zeros_only_decays():
    import torch

    from asrflow.acoustic.training import muon

    model = make_model()
    wide, tall = model.encoder.wide.weight, model.encoder.tall.weight
    before = wide.detach().clone(), tall.detach().clone()
    tall.grad = torch.zeros_like(tall)
    muon.Muon(model, model.encoder, lr=0.1, weight_decay=0.5).step()
    assert wide.equal(before[0])
    assert torch.allclose(tall, 0.95 * before[1])


def test_low_rank_weights_change_a_large_matrix_as_much_for_its_size_as_a_small_one():
    import torch

    from asrflow.acoustic.training import muon
    from asrflow.acoustic.training.transforms.low_rank import low_rank

    changes = []
    for size in (1, 16):
        torch.manual_seed(0)
        model = make_model().requires_grad_(False)
        layer = model.encoder.wide
        before = layer.weight.mul_(size).clone()
        with low_rank([model.encoder], 4, seed=0):
            layer(torch.randn(9, 48)).sin().sum().backward()
            muon.Muon(model, model.encoder, lr=0.01, weight_decay=0).step()
        changes.append(float((layer.weight - before).norm() / before.norm()))
    assert changes[1] == pytest.approx(changes[0], rel=0.3)
    assert changes[0] > 0.01
