import pytest

from asrflow.acoustic.model.model import AcousticModel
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


def test_a_file_that_is_no_model_is_named(tmp_path):
    (tmp_path / "notes.nemo").write_text("hello")
    with pytest.raises(UserError, match=r"notes\.nemo cannot be read"):
        AcousticModel.restore(tmp_path / "notes.nemo")
