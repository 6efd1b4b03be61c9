import pytest
import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.data.loader import MicroBatch
from asrflow.acoustic.training.optimiser import learning_rate
from asrflow.acoustic.training.step import summed_ctc_loss
from asrflow.config.auto import resolve_training
from asrflow.config.compose import compose_config
from asrflow.config.recipe import CorpusFacts


def model_for(trained, *overrides):
    facts = CorpusFacts.of(trained.merge.metrics["train"])
    network = resolve_training(compose_config(overrides), facts).network
    return AcousticModel.build(network, trained.tokenizer.path).nemo


@pytest.mark.parametrize(
    ("path", "is_learnt"), [([0, 2, 2], True), ([2, 2, 0], False), ([0], True)]
)
def test_the_last_frame_is_kept_for_the_blank_where_there_is_room(path, is_learnt):
    log_probs = (30.0 * torch.eye(3)[path]).log_softmax(-1)[None]
    one = torch.tensor([1])
    loss = summed_ctc_loss(
        lambda **_: (log_probs, torch.tensor([len(path)]), None),
        MicroBatch(None, None, torch.tensor([[0]]), one, one),
    )
    assert (loss < 0.01) == is_learnt


def test_interctc_takes_its_share_from_the_lower_half_of_the_encoder(trained):
    model = model_for(trained).eval()
    samples, four = torch.tensor([16_000]), torch.tensor([4])
    batch = MicroBatch(torch.randn(1, 16_000), samples, torch.tensor([[3, 1, 4, 1]]), four, four)
    mixed, whole = summed_ctc_loss(model, batch, 0.25), summed_ctc_loss(model, batch)
    model.encoder.layers = model.encoder.layers[:2]
    lower_half = summed_ctc_loss(model, batch)
    assert whole.item() != pytest.approx(lower_half.item(), rel=1e-4)
    assert mixed.item() == pytest.approx((0.75 * whole + 0.25 * lower_half).item(), rel=1e-6)


@pytest.mark.parametrize("name", ["CosineAnnealing", "NoamAnnealing"])
def test_lr_is_the_real_peak(name):
    overrides = ["optim.lr=0.002", "optim.sched.warmup_steps=100", f"optim.sched.name={name}"]
    optim = compose_config([f"model.{override}" for override in overrides]).model.optim
    rates = [learning_rate(optim, step, 1000) for step in range(1, 1001)]
    assert max(rates) == pytest.approx(0.002) == rates[99]
    assert 0 < rates[0] < rates[50]
    assert 0 < rates[-1] < rates[500] < 0.002
