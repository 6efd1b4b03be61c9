from types import SimpleNamespace

import pytest

from asrflow.acoustic.heads import ctc
from asrflow.acoustic.training.run_folder import RunFolder
from tests.support.training import before_each_step, loss_of, result_of


@pytest.mark.usefixtures("toy")
def test_the_optimiser_gets_the_gradient_scaled_down_to_the_limit(job_with):
    import torch

    from asrflow.acoustic.training.checkpoints import load

    def gradient_under(limit):
        one_step = ("trainer.max_steps=1", "optim.sched.warmup_steps=0", "optim.name=adamw")
        result_of(job := job_with(*one_step, f"trainer.gradient_clip_val={limit}"))
        [optimiser] = load(RunFolder(job.run_folder).checkpoint(1))["optimizer_states"]
        means = [state["exp_avg"].flatten() for state in optimiser["state"].values()]
        return torch.cat(means) / (1 - job.optim.betas[0])

    whole = gradient_under(0)
    norm = float(whole.norm())
    assert norm > 2
    assert gradient_under(1).allclose(whole / norm, atol=1e-6)
    assert gradient_under(2 * norm).equal(whole)


@pytest.mark.parametrize(
    ("tokens", "path", "is_learnt"),
    [
        ([0], [0, 2, 2], True),
        ([0], [2, 2, 0], False),
        ([0], [0], True),
        ([0, 0], [0, 2, 0], True),
        ([0, 0], [0, 2, 2, 0], False),
    ],
)
def test_the_last_frame_is_kept_for_the_blank_where_there_is_room(tokens, path, is_learnt):
    import torch

    log_probs = (30.0 * torch.eye(3)[path]).log_softmax(-1)[None]
    model = SimpleNamespace(ctc_log_probs=lambda _: log_probs)
    # The padding after the tokens is no repeat of the last.
    padded, length = torch.tensor([[*tokens, 0, 0]]), torch.tensor([len(tokens)])
    loss = ctc.loss(model, None, torch.tensor([len(path)]), padded, length)
    assert (loss < 0.01) == is_learnt


def test_interctc_takes_its_share_from_the_lower_half_of_the_encoder(model_with):
    import torch

    from asrflow.acoustic.training.data.loader import MicroBatch

    torch.manual_seed(0)
    model = model_with("encoder.n_layers=4")
    model.nemo.eval()
    samples, four = torch.tensor([16_000]), torch.tensor([4])
    batch = MicroBatch(torch.randn(1, 16_000), samples, torch.tensor([[3, 1, 4, 1]]), four)
    mixed, whole = loss_of(model, batch, 0.25), loss_of(model, batch)
    model.encoder.layers = model.encoder.layers[:2]
    lower_half = loss_of(model, batch)
    assert whole.item() != pytest.approx(lower_half.item(), rel=1e-4)
    assert mixed.item() == pytest.approx((0.75 * whole + 0.25 * lower_half).item(), rel=1e-6)


@pytest.mark.parametrize("name", ["CosineAnnealing", "NoamAnnealing"])
def test_lr_is_the_real_peak(job_with, name):
    from asrflow.acoustic.training.optimiser import learning_rate

    job = job_with("optim.lr=0.002", "optim.sched.warmup_steps=100", f"optim.sched.name={name}")
    rates = [learning_rate(job.optim, step, 1000) for step in range(1, 1001)]
    assert max(rates) == pytest.approx(0.002) == rates[99]
    assert 0 < rates[0] < rates[50]
    assert 0 < rates[-1] < rates[500] < 0.002


def test_masks_start_after_the_unmasked_steps_whatever_a_validation_does(job_with, monkeypatch):
    from nemo.collections.asr.modules import SpectrogramAugmentation

    steps, masked = [], set()

    def noting(_masks, input_spec, length):
        masked.update(steps[-1:])
        return input_spec

    monkeypatch.setattr(SpectrogramAugmentation, "forward", noting)
    four = ("trainer.max_steps=4", "trainer.val_check_interval=1", "optim.sched.warmup_steps=0")
    with before_each_step(lambda learner, _: steps.append(learner.steps_done + 1)):
        result_of(job_with(*four, "augment.unmasked_steps=2"))
    assert masked == {3, 4}
