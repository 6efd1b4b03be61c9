"""The transducer loss against NeMo's RNNT loss and transformers' TDT loss."""

import pytest

PIECES, WIDTH = 7, 8
# Padded rows, one with more tokens than frames, one of a single frame and one with no tokens.
FRAMES, LENGTHS = [11, 4, 1, 6], [3, 6, 2, 0]
KINDS = {"rnnt": ((), 0), "tdt": ((0, 1, 2, 3, 4), 0.05), "gaps": ((0, 1, 4), 0)}


def made_up(durations, frames=FRAMES, lengths=LENGTHS, pieces=PIECES, scale=1, dropout=0):
    import torch
    from torch import nn

    torch.manual_seed(0)
    output = nn.Linear(WIDTH, pieces + 1 + len(durations))
    return (
        nn.Sequential(nn.ReLU(inplace=True), nn.Dropout(dropout), output),
        (scale * torch.randn(len(frames), max(frames), WIDTH)).requires_grad_(),
        torch.tensor(frames),
        (scale * torch.randn(len(frames), max(lengths) + 1, WIDTH)).requires_grad_(),
        torch.randint(pieces, (len(frames), max(lengths))),
        torch.tensor(lengths),
    )


def ours(*arguments):
    from asrflow.acoustic.heads.transducer_loss import transducer_loss

    return transducer_loss(*arguments)


def theirs(joint, encoded, frames, predicted, tokens, lengths, durations, sigma):
    from nemo.collections.asr.losses.rnnt_pytorch import RNNTLossPytorch
    from transformers.loss.loss_tdt import tdt_loss

    logits = joint(encoded[:, :, None] + predicted[:, None])
    if not durations:
        return RNNTLossPytorch(PIECES, "sum").forward(logits, tokens, frames, lengths)
    parts = logits.split([PIECES + 1, len(durations)], -1)
    return tdt_loss(*parts, tokens, frames, lengths, PIECES, durations, sigma, "sum")


def with_gradients(loss, inputs):
    import torch

    return loss, *torch.autograd.grad(loss, [inputs[1], inputs[3], *inputs[0].parameters()])


# At the larger scale a few alignments have all the weight, as in a trained model.
@pytest.mark.parametrize("scale", [1, 20])
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients_are_the_same_in_any_blocks(kind, scale, monkeypatch):
    import torch

    from asrflow.acoustic.heads import transducer_loss

    monkeypatch.setitem(transducer_loss._LOGITS_A_BLOCK, "cpu", 200)
    inputs = made_up(KINDS[kind][0], scale=scale)
    found, expected = (with_gradients(f(*inputs, *KINDS[kind]), inputs) for f in (ours, theirs))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * scale)


@pytest.mark.parametrize("kind", ["rnnt", "tdt"])
def test_a_batch_with_no_tokens(kind):
    empty = made_up(KINDS[kind][0], [5, 2], [0, 0])
    joint, encoded, frames, predicted, tokens, lengths = empty
    padded = predicted.repeat(1, 2, 1), tokens.new_zeros(2, 1)
    expected = theirs(joint, encoded, frames, *padded, lengths, *KINDS[kind])
    assert ours(*empty, *KINDS[kind]).item() == pytest.approx(expected.item())


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_under_autocast_with_a_scaled_loss(name):
    import torch

    inputs, dtype = made_up(KINDS["tdt"][0]), getattr(torch, name)
    joint, encoded, frames, predicted, *targets = inputs
    with torch.autocast("cpu", dtype):
        loss = ours(joint, encoded.to(dtype), frames, predicted.to(dtype), *targets, *KINDS["tdt"])
    exact = theirs(*inputs, *KINDS["tdt"])
    pairs = zip(*(with_gradients(256 * each, inputs) for each in (loss, exact)), strict=True)
    assert max((found - expected).norm() / expected.norm() for found, expected in pairs) < 0.03


def test_the_gradient_is_that_of_the_loss_with_its_dropout():
    import torch

    inputs = made_up(KINDS["tdt"][0], dropout=0.5)

    def loss():
        torch.manual_seed(1)
        return ours(*inputs, *KINDS["tdt"])

    before, *_, gradient, _ = with_gradients(loss(), inputs)
    inputs[0][-1].weight.data -= 1e-4 * gradient
    fall = (before - loss()).item()
    assert fall == pytest.approx(1e-4 * gradient.square().sum().item(), rel=0.02)


def test_an_overflow_reaches_the_gradient():
    inputs = made_up(())
    inputs[1].data[0, 3] = float("inf")
    assert not with_gradients(ours(*inputs), inputs)[-1].isfinite().all()


def test_no_logits_are_held_for_the_backward_pass():
    import torch

    held, (frames, tokens, pieces) = [], (60, 20, 8192)
    inputs = made_up((), [frames], [tokens], pieces)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: held.append(t.numel()), lambda _: None):
        ours(*inputs)
    assert 0 < sum(held) < frames * tokens * 20


def test_a_step_leaves_no_tensor_to_the_garbage_collector(tmp_path):
    import gc
    import weakref

    import torch

    from asrflow.acoustic.heads import transducer
    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.training.memory import made_up_batch
    from tests.support.models.transducers import write_transducer

    model = AcousticModel.restore(write_transducer("tdt", tmp_path))
    batch = made_up_batch(1, 1, torch.device("cpu"))
    assert "sigma" not in model.nemo.cfg.loss.tdt_pytorch_kwargs

    def step():
        encoded, frames = model.encode(batch.audio, batch.audio_lengths)
        transducer.loss(model, encoded, frames, batch.tokens, batch.token_lengths).backward()
        return weakref.ref(encoded)

    step()
    gc.disable()
    try:
        assert step()() is None
    finally:
        gc.enable()
