"""Restoring a `.nemo` file one tensor at a time, and in bf16."""

import gzip

import pytest

from asrflow.base.errors import UserError
from asrflow.io.nemo_file import CONFIG_FILE, open_nemo, rewrite_nemo
from asrflow.scoring.errors import count_errors
from tests.support.export import demo_rows
from tests.support.models.demo import MODEL
from tests.support.scoring import join_clips, write_manifest


@pytest.mark.parametrize("is_compressed", [False, True])
def test_the_weights_are_those_of_the_file(is_compressed, tmp_path, monkeypatch):
    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.model.weights import weights_in

    path = tmp_path / "model.nemo"
    path.write_bytes(gzip.compress(MODEL.read_bytes(), 1) if is_compressed else MODEL.read_bytes())
    if not is_compressed:
        monkeypatch.delattr("asrflow.acoustic.model.loading.weights_in")
    model, stored = AcousticModel.restore(path, "cpu", True), weights_in(MODEL)
    path.write_bytes(b"")
    assert model.precision == "float32"
    assert all(weight.equal(stored[name]) for name, weight in model.nemo.state_dict().items())


def test_weights_that_do_not_fit_the_config_are_refused(tmp_path):
    from asrflow.acoustic.model.model import AcousticModel

    with open_nemo(MODEL) as archive:
        config = archive.read(CONFIG_FILE).replace(b"n_layers: 4", b"n_layers: 5")
    rewrite_nemo(MODEL, tmp_path / "model.nemo", {CONFIG_FILE: config})
    with pytest.raises(UserError, match="loading state_dict"):
        AcousticModel.restore(tmp_path / "model.nemo")


def test_a_large_model_multiplies_in_bf16_and_its_scores_say_so(monkeypatch, cli, tmp_path):
    from asrflow.acoustic.model.model import AcousticModel

    monkeypatch.setattr("asrflow.acoustic.model.precision._LARGE_WIDTH", 96)
    for module in ("model.loading", "lean.model"):
        monkeypatch.setattr(f"asrflow.acoustic.{module}.has_bf16", lambda _: True)
    exact, fast = (AcousticModel.restore(MODEL, "cpu", fast) for fast in (False, True))
    assert (exact.precision, fast.precision) == ("float32", "bfloat16")
    clips = [demo_rows(1)[0].load_audio()]
    assert 0 < (exact.log_probs(clips)[0].exp() - fast.log_probs(clips)[0].exp()).abs().max() < 0.05

    join_clips(audio := tmp_path / "long.wav", rows := demo_rows(12), 0.2)
    words = ("--from", MODEL, f"root={tmp_path}", "--json")
    made = cli("evaluate", *words, f"corpus.dev={write_manifest(tmp_path / 'dev.json', rows)}")
    assert made.json["evaluate"]["metrics"]["decoding"]["precision"] == "bfloat16"
    monkeypatch.delattr("asrflow.acoustic.long_audio.chunks._best_cutting")
    [file] = cli("transcribe", audio, *words, "decoding.chunk_seconds=10").json["files"]
    assert count_errors([" ".join(row.text for row in rows)], [file["text"]]).cer < 0.1
