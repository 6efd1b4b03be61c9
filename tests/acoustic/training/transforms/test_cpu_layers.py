import pytest

from tests.support.training import loss_of, replaced_layers


@pytest.mark.parametrize(
    "variant",
    [
        "subsampling=striding",
        "subsampling_factor=8",
        "conv_norm_type=layer_norm",
        "att_context_size=[2,7]",
        "att_context_size=[70,0]",
        "att_context_size=[-1,3]",
    ],
)
def test_the_faster_layers_give_nemos_loss_and_gradients(model_with, variant):
    import torch

    from asrflow.acoustic.training.data.loader import MicroBatch
    from asrflow.acoustic.training.transforms.cpu import faster_on_cpu

    no_chance = ("encoder.dropout=0", "preprocessor.dither=0")
    model = model_with(f"encoder.{variant}", "encoder.n_layers=2", *no_chance)
    generator = torch.Generator().manual_seed(0)
    audio = torch.randn(3, 24_000, generator=generator)
    tokens = torch.randint(1, 20, (3, 4), generator=generator)

    def loss_and_gradient():
        torch.manual_seed(0)
        model.nemo.train().zero_grad()
        lengths, four = torch.tensor([24_000, 17_777, 9_001]), torch.full([3], 4)
        loss = loss_of(model, MicroBatch(audio.clone(), lengths, tokens, four))
        loss.backward()
        return loss.item(), torch.cat([weight.grad.flatten() for weight in model.nemo.parameters()])

    expected = {model.nemo.preprocessor.featurizer, model.encoder.pre_encode.conv}
    for layer in model.encoder.layers:
        # Attention without a limit stays NeMo's.
        expected |= {layer.conv} if "-1" in variant else {layer.conv, layer.self_attn}

    stock_loss, stock_gradient = loss_and_gradient()
    with faster_on_cpu(model.nemo):
        assert replaced_layers(model.nemo) >= expected
        loss, gradient = loss_and_gradient()
    assert loss == pytest.approx(stock_loss, rel=1e-5)
    assert (gradient - stock_gradient).norm() < 1e-4 * stock_gradient.norm()
    assert not replaced_layers(model.nemo)

    with faster_on_cpu(model.nemo), torch.autocast("cpu", torch.bfloat16):
        _, rounded = loss_and_gradient()
    assert 0 < (rounded - gradient).norm() < 0.1 * gradient.norm()


@pytest.mark.parametrize(
    ("has_bf16", "d_model", "precision"),
    [(True, 144, "bf16-mixed"), (True, 96, "32-true"), (False, 144, "32-true")],
)
def test_a_cpu_takes_bf16_where_it_is_faster(monkeypatch, has_bf16, d_model, precision):
    import torch

    from asrflow.acoustic.training.distributed.rank import fastest_precision

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    assert fastest_precision(torch.device("cpu"), d_model) == precision


def test_the_faster_dropout_drops_its_share_anew_each_time():
    import torch

    from asrflow.acoustic.training.transforms.cpu import faster_on_cpu

    layer, ones = torch.nn.Dropout(0.25), torch.ones(200, 500)
    torch.manual_seed(0)
    with faster_on_cpu(layer):
        assert replaced_layers(layer)
        first, second = layer(ones), layer(ones)
        assert layer.eval()(ones).equal(ones)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.25**2, abs=0.01)
