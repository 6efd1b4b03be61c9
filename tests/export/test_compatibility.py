import re
import tarfile

import pytest

from asrflow.acoustic.model.config import network_config
from asrflow.base.bundle import CONF_DIR
from asrflow.config.compose import compose_config
from asrflow.export.compatibility import compatibility_warnings
from asrflow.export.nemo_copy import copy_nemo, model_config
from asrflow.export.settings import UNKNOWN_LANGUAGE, choose_language_code
from tests.support.export import facts_of

SIZES = sorted(path.stem for path in (CONF_DIR / "model").glob("*conformer*.yaml"))


@pytest.mark.parametrize("size", SIZES)
def test_the_clients_take_every_size_and_riva_the_published_ones(size):
    network = network_config(compose_config([f"model={size}"]).model)
    facts = facts_of(network["encoder"], network["preprocessor"])
    warnings = list(compatibility_warnings(facts, opset=17))
    if size.endswith(("_tiny", "_mini")):
        assert len(warnings) == 1
        assert "local attention" in warnings[0]
        assert "experiment=riva" in warnings[0]
    else:
        assert warnings == []


@pytest.mark.parametrize(
    ("facts", "opset", "words"),
    [
        (facts_of({"self_attention_model": "abs_pos"}), 17, "abs_pos"),
        (facts_of({"subsampling_factor": 2}), 17, "2× striding"),
        (facts_of(tokenizer="wpe"), 17, "WordPiece"),
        (facts_of(tokenizer="agg"), 17, "for each language"),
        (facts_of(preprocessor={"features": 40}), 17, "sherpa-onnx .*preprocessor.features=40"),
        (facts_of(preprocessor={"normalize": "NA"}), 17, "preprocessor.normalize=NA"),
        (facts_of(), 20, "export.opset=20"),
    ],
)
def test_a_warning_gives_its_reason(facts, opset, words):
    assert re.search(words, "\n".join(compatibility_warnings(facts, opset)))


@pytest.mark.parametrize(
    ("language", "code"),
    [
        *(("de", "de-DE"), ("en", "en-US"), ("zh", "zh-CN"), ("ar", "ar-AR"), ("hi", "hi-IN")),
        *(("pt-BR", "pt-BR"), ("en_GB", "en-GB"), ("gsw", "gsw"), ("es", "es-US"), ("pt", "pt-BR")),
    ],
)
def test_language_codes(language, code):
    assert choose_language_code(language).value == code


def test_no_language_is_marked_as_unknown():
    assert choose_language_code(None) == UNKNOWN_LANGUAGE


def test_the_shipped_config_counts_a_vocabulary_that_nemo_left_open(tmp_path):
    (tmp_path / "config").write_text("decoder: {num_classes: -1, vocabulary: [a, '1e3', 'no']}")
    with tarfile.open(tmp_path / "theirs.nemo", "w:gz") as archive:
        archive.add(tmp_path / "config", "./model_config.yaml")
    copy_nemo(tmp_path / "theirs.nemo", tmp_path / "shipped.nemo", "ctc")
    decoder = model_config(tmp_path / "shipped.nemo").decoder
    assert decoder == {"num_classes": 3, "vocabulary": ["a", "1e3", "no"]}
