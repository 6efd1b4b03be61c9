from functools import partial

import pytest

from asrflow.acoustic.heads import ctc
from asrflow.base.errors import UserError
from asrflow.config.auto import resolve_training
from asrflow.config.compose import compose_config
from asrflow.config.recipe import CorpusFacts
from asrflow.corpus.metrics import MergeMetrics
from tests.support.models.demo import MODEL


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
def test_sizes_have_the_published_number_of_parameters(
    trained, monkeypatch, size, millions, subsampling
):
    import torch

    facts = CorpusFacts.of(MergeMetrics.of(trained.merge).train)
    network = resolve_training(compose_config([f"model={size}"]), facts).network
    # NeMo works out a layer's size with a tensor, which needs a value. The weights need none.
    monkeypatch.setattr(torch, "tensor", partial(torch.tensor, device="cpu"))
    with torch.device("meta"):
        model = ctc.build(network, trained.tokenizer.path)
    assert model.parameter_count / 1e6 == pytest.approx(millions, abs=0.6)
    assert model.encoder.subsampling_factor == subsampling


def test_only_words_that_the_model_can_write_are_spelled():
    from asrflow.acoustic.model.model import AcousticModel

    model = AcousticModel.restore(MODEL)
    assert model.text(model.spell("frühstück")) == "frühstück"
    assert [model.spell(word) for word in ("Kaffee", "café", "日本")] == [None] * 3


def test_a_file_that_is_no_model_is_named(tmp_path):
    from asrflow.acoustic.model.model import AcousticModel

    (tmp_path / "notes.nemo").write_text("hello")
    with pytest.raises(UserError, match=r"notes\.nemo cannot be read"):
        AcousticModel.restore(tmp_path / "notes.nemo")
