import pytest
import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.cpu.layers import faster_on_cpu
from asrflow.acoustic.training.data.loader import Pass
from asrflow.acoustic.training.loss import summed_ctc_loss
from asrflow.acoustic.training.optimiser import learning_rate
from asrflow.base.errors import UserError
from asrflow.config.auto import resolve_training
from asrflow.config.compose import compose_config
from asrflow.config.recipe import CorpusFacts


def model_for(trained, *overrides):
    facts = CorpusFacts.of(trained.merge.metrics["train"])
    network = resolve_training(compose_config(overrides), facts).network
    return AcousticModel.build(network, trained.tokenizer.path).nemo


@pytest.mark.parametrize(
    ("size", "millions", "subsampling"),
    [
        ("conformer_ctc_tiny", 1, 4),
        ("conformer_ctc_small", 13, 4),
        ("conformer_ctc_medium", 30, 4),
        ("conformer_ctc_large", 121, 4),
        ("fastconformer_ctc_large", 115, 8),
    ],
)
def test_sizes_have_the_published_number_of_parameters(trained, size, millions, subsampling):
    model = model_for(trained, f"model={size}")
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, abs=0.6)
    assert model.encoder.subsampling_factor == subsampling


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
        batch = Pass(audio.clone(), lengths, tokens, four, four)
        loss = summed_ctc_loss(model, batch)
        loss.backward()
        return loss.item(), torch.cat([p.grad.flatten() for p in model.parameters()])

    stock_loss, stock_gradient = loss_and_gradient()
    with faster_on_cpu(model):
        loss, gradient = loss_and_gradient()
    assert loss == pytest.approx(stock_loss, rel=1e-5)
    assert (gradient - stock_gradient).norm() < 1e-4 * stock_gradient.norm()
    assert not any("forward" in vars(layer) for layer in model.modules())


@pytest.mark.parametrize(
    ("path", "is_learnt"), [([0, 2, 2], True), ([2, 2, 0], False), ([0], True)]
)
def test_the_last_frame_is_kept_for_the_blank_where_there_is_room(path, is_learnt):
    log_probs = (30.0 * torch.eye(3)[path]).log_softmax(-1)[None]
    one = torch.tensor([1])
    loss = summed_ctc_loss(
        lambda **_: (log_probs, torch.tensor([len(path)]), None),
        Pass(None, None, torch.tensor([[0]]), one, one),
    )
    assert (loss < 0.01) == is_learnt


def test_interctc_takes_its_share_from_the_lower_half_of_the_encoder(trained):
    model = model_for(trained).eval()
    samples, four = torch.tensor([16_000]), torch.tensor([4])
    batch = Pass(torch.randn(1, 16_000), samples, torch.tensor([[3, 1, 4, 1]]), four, four)
    mixed, whole = summed_ctc_loss(model, batch, 0.25), summed_ctc_loss(model, batch)
    model.encoder.layers = model.encoder.layers[:2]
    lower_half = summed_ctc_loss(model, batch)
    assert whole.item() != pytest.approx(lower_half.item(), rel=1e-4)
    assert mixed.item() == pytest.approx((0.75 * whole + 0.25 * lower_half).item(), rel=1e-6)


def test_the_faster_dropout_drops_its_share_anew_each_time():
    layer, ones = torch.nn.Dropout(0.25), torch.ones(200, 500)
    torch.manual_seed(0)
    with faster_on_cpu(layer):
        first, second = layer(ones), layer(ones)
        assert layer.eval()(ones).equal(ones)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.25**2, abs=0.01)


@pytest.mark.parametrize("name", ["CosineAnnealing", "NoamAnnealing"])
def test_lr_is_the_real_peak(name):
    overrides = ["optim.lr=0.002", "optim.sched.warmup_steps=100", f"optim.sched.name={name}"]
    optim = compose_config([f"model.{override}" for override in overrides]).model.optim
    rates = [learning_rate(optim, step, 1000) for step in range(1, 1001)]
    assert max(rates) == pytest.approx(0.002) == rates[99]
    assert 0 < rates[0] < rates[50]
    assert 0 < rates[-1] < rates[500] < 0.002


def test_a_file_that_is_no_model_is_named(tmp_path):
    (tmp_path / "notes.nemo").write_text("hello")
    with pytest.raises(UserError, match=r"notes\.nemo cannot be read"):
        AcousticModel.restore(tmp_path / "notes.nemo")
