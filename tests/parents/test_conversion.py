"""Parakeets in the format of transformers, beside the `.nemo` files that they become."""

import shutil

import pytest

from asrflow.acoustic.published.hub import fetch_model, model_digest, source_of
from asrflow.base.bundle import DEMO_DIR
from asrflow.io.rows import read_rows
from tests.parents.stand_ins import demo_texts
from tests.support.models.demo import MODEL
from tests.support.models.parakeets import KINDS, write_parakeet

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))


def converted(folder, cache_dir):
    return fetch_model(str(folder), cache_dir, lambda _: None)


@pytest.mark.parametrize("kind", KINDS)
def test_stock_nemo_computes_what_transformers_does(kind, tmp_path):
    import torch
    from nemo.collections.asr.models import ASRModel

    from tokenizers import Tokenizer

    theirs, extractor = write_parakeet(kind, tmp_path / "model")
    ours = ASRModel.restore_from(str(converted(tmp_path / "model", tmp_path))).eval()
    audio = next(read_rows(DEMO_DIR / "dev.json")).load_audio()
    inputs = extractor(audio, sampling_rate=16_000, return_tensors="pt")
    signal = {
        "input_signal": torch.tensor(audio)[None],
        "input_signal_length": torch.tensor([len(audio)]),
    }
    with torch.no_grad():
        output, frames = ours(**signal)[:2]
        if kind == "ctc":
            expected = theirs(**inputs).logits
        else:
            tokens = torch.tensor([[5, 9, 7]])
            predicted = ours.decoder(targets=tokens, target_length=torch.tensor([3]))[0]
            output = ours.joint(encoder_outputs=output, decoder_outputs=predicted)
            start = torch.tensor([[theirs.config.blank_token_id]])
            expected = theirs(**inputs, decoder_input_ids=torch.cat([start, tokens], 1)).logits
    torch.testing.assert_close(
        output[0, : frames[0]], expected.log_softmax(-1)[0, : frames[0]], atol=2e-3, rtol=0
    )
    assert ours.encoder.layers[1].self_attn.linear_q.weight.equal(
        theirs.encoder.layers[1].self_attn.q_proj.weight
    )
    tokenizer = Tokenizer.from_file(str(tmp_path / "model" / "tokenizer.json"))
    for text in demo_texts()[:50]:
        assert ours.tokenizer.text_to_ids(text) == tokenizer.encode(text).ids
    assert isinstance(ours.transcribe([audio], verbose=False)[0].text, str)


def test_the_key_follows_the_source_files(tmp_path):
    write_parakeet("ctc", first := tmp_path / "first")
    path = converted(first, tmp_path / "cache")
    assert source_of(path).license == "cc-by-4.0"
    assert str(tmp_path).encode() not in path.read_bytes()
    second = shutil.copytree(first, tmp_path / "second")
    assert converted(second, tmp_path / "other").samefile(path)
    weights = bytearray((second / "model.safetensors").read_bytes())
    weights[-2] ^= 1
    (second / "model.safetensors").write_bytes(weights)
    assert model_digest(converted(second, tmp_path / "cache")) != model_digest(path)


def test_a_folder_is_scored_and_tuned(cli, few_clips, tmp_path, monkeypatch):
    write_parakeet("ctc", tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    words = ["--json", f"root={tmp_path / 'workspace'}", *few_clips.overrides]
    scores = cli("evaluate", "--from", "./model", *words).json["evaluate"]["metrics"]
    assert scores["test"]["words"] > 0
    assert "evaluate --from" in cli("diff", "./model", MODEL, words[1]).err
    other = cli("evaluate", "--from", MODEL, *words).json["evaluate"]["metrics"]
    compared = cli("diff", "./model", MODEL, *words[:2])
    paired = compared.json["significance"]["test"]
    assert paired["difference"] == pytest.approx(other["test"]["wer"] - scores["test"]["wer"])
    assert f"(95 % interval: {-100 * paired['interval'][1]:.2f} to " in compared.err
    tuned = cli("train", "init_from=hf:model", "trainer.max_steps=2", *words).json
    assert tuned["evaluate"]["metrics"]["parent"]["model"] == f"hf:{tmp_path / 'model'}"
    assert "parent" in tuned["evaluate"]["metrics"]["test"]
