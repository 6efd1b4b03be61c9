"""Every kind of tokenizer, through training, scoring and restoring."""

import json
import socket
from pathlib import Path

import pytest

from asrflow.base.files import read_json_lines
from asrflow.io.rows import read_rows
from asrflow.tokenizer.loading import load_tokenizer
from tests.support.sentences import GERMAN, manifest_of

BRIEFLY = (
    *("trainer.max_steps=2", "trainer.accelerator=cpu", "model.encoder.n_layers=1"),
    *("model.encoder.d_model=32", "model.encoder.subsampling_conv_channels=8"),
)
TEXT = "Größe übt Mühe"


@pytest.fixture
def no_network(monkeypatch):
    """Name look-ups fail, and so does the test: the hub's client would fall back on its cache."""
    asked = []

    def refuse(host, *_, **__):
        asked.append(host)
        raise socket.gaierror("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert asked == []


@pytest.mark.slow
@pytest.mark.parametrize("group", ["spe_bpe", "spe_unigram", "spe_char", "spe_word", "wpe"])
def test_it_trains_is_scored_and_is_restored(cli, tmp_path, monkeypatch, no_network, group):
    from nemo.collections.asr.models import ASRModel

    from asrflow.acoustic.model.model import AcousticModel

    monkeypatch.chdir(tmp_path)
    manifest_of(tmp_path / "train.json", [*GERMAN[:11], TEXT])
    manifest_of(tmp_path / "dev.json", [TEXT])
    corpus = ("root=workspace", "corpus.train=train.json", "corpus.dev=dev.json")
    corpus += ("text.lower_case=false",)
    stages = cli("train", "--json", *corpus, *BRIEFLY, f"tokenizer={group}").json
    assert stages["train"]["metrics"]["steps"] == 2
    assert stages["evaluate"]["metrics"]["dev"]["words"] == 3

    folder, nemo_path = Path(stages["tokenizer"]["path"]), f"{stages['train']['path']}/model.nemo"
    tokenizer, model = load_tokenizer(folder), AcousticModel.restore(Path(nemo_path)).nemo
    assert list(model.decoder.vocabulary) == tokenizer.pieces
    assert model.tokenizer.text_to_ids(TEXT) == tokenizer.encode(TEXT)
    assert model.tokenizer.ids_to_text(tokenizer.encode(TEXT)) == TEXT

    if group == "wpe":  # What docs/tokenizers.md tells users of stock NeMo to set up.
        Path("bert-base-cased").mkdir()
        Path("bert-base-cased/config.json").write_text(json.dumps({"model_type": "bert"}))
        Path("bert-base-cased/tokenizer_config.json").write_text('{"do_lower_case": false}')
    stock = ASRModel.restore_from(nemo_path, map_location="cpu").eval()
    assert stock.tokenizer.text_to_ids(TEXT) == tokenizer.encode(TEXT)

    (scored,) = read_json_lines(Path(stages["evaluate"]["path"], "dev.jsonl"))
    (row,) = read_rows(Path(stages["merge"]["path"], "dev_manifest_merged.json"))
    (heard,) = stock.transcribe([row.load_audio()], verbose=False)
    assert heard.text.removeprefix("##").split() == scored["pred_text"].split()

    adopted = cli("tokenizer", "--json", *corpus, f"tokenizer.dir={nemo_path}").json["tokenizer"]
    for file in Path(adopted["path"]).glob("*vocab*"):
        assert file.read_bytes() == (folder / file.name).read_bytes()
    assert load_tokenizer(Path(adopted["path"])).pieces == tokenizer.pieces
