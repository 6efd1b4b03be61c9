import pytest
import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.cpu import faster_on_cpu
from asrflow.acoustic.training.data.loader import MicroBatch
from asrflow.acoustic.training.step import summed_ctc_loss
from asrflow.config.auto import resolve_training
from asrflow.config.compose import compose_config
from asrflow.config.recipe import CorpusFacts


def model_for(trained, *overrides):
    facts = CorpusFacts.of(trained.merge.metrics["train"])
    network = resolve_training(compose_config(overrides), facts).network
    return AcousticModel.build(network, trained.tokenizer.path).nemo


@pytest.mark.parametrize(
    "variant",
    [
        "model.encoder.subsampling=striding",
        "model.encoder.subsampling_factor=8",
        "model.encoder.conv_norm_type=layer_norm",
        "model.encoder.att_context_size=[2,7]",
        "model.encoder.att_context_size=[70,0]",
        "model.encoder.att_context_size=[-1,3]",
    ],
)
def test_the_faster_cpu_layers_give_nemos_loss_and_gradients(trained, variant):
    without_chance = ["model.encoder.dropout=0", "model.preprocessor.dither=0"]
    model = model_for(trained, variant, "model.encoder.n_layers=2", *without_chance)
    generator = torch.Generator().manual_seed(0)
    audio = torch.randn(3, 24_000, generator=generator)
    tokens = torch.randint(1, 30, (3, 4), generator=generator)

    def loss_and_gradient():
        torch.manual_seed(0)
        model.train().zero_grad()
        lengths, four = torch.tensor([24_000, 17_777, 9_001]), torch.full([3], 4)
        batch = MicroBatch(audio.clone(), lengths, tokens, four, four)
        loss = summed_ctc_loss(model, batch)
        loss.backward()
        return loss.item(), torch.cat([p.grad.flatten() for p in model.parameters()])

    stock_loss, stock_gradient = loss_and_gradient()
    with faster_on_cpu(model.nemo):
        loss, gradient = loss_and_gradient()
    assert loss == pytest.approx(stock_loss, rel=1e-5)
    assert (gradient - stock_gradient).norm() < 1e-4 * stock_gradient.norm()
    assert not any("forward" in vars(layer) for layer in model.modules())


def test_the_faster_dropout_drops_its_share_anew_each_time():
    layer, ones = torch.nn.Dropout(0.25), torch.ones(200, 500)
    torch.manual_seed(0)
    with faster_on_cpu(layer):
        first, second = layer(ones), layer(ones)
        assert layer.eval()(ones).equal(ones)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.25**2, abs=0.01)
