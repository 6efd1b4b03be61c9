"""Exports of tiny random Parakeets, in the outside clients and in their own."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asrflow.base.errors import AsrflowError
from asrflow.base.files import read_json, write_json
from asrflow.cli.main import main
from asrflow.scoring.errors import count_errors
from asrflow.store.store import Store
from benchmarks.onnx_clients import sherpa_texts
from tests.support.export import demo_rows, run_client, trace_as_past_2_gb, traces_in
from tests.support.models.parakeets import write_parakeet
from tests.support.scoring import write_manifest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["rnnt", "tdt"])
def export(request, tmp_path_factory):
    """The TDT is written as if it were past 2 GB."""
    folder = tmp_path_factory.mktemp(request.param)
    write_parakeet(request.param, folder / "tiny")
    # A random model seldom leaves a frame by itself, and sherpa-onnx's limits are fixed.
    config, most = folder / "tiny" / "config.json", {"rnnt": 10, "tdt": 5}[request.param]
    write_json(config, read_json(config) | {"max_symbols_per_step": most})
    dev = write_manifest(folder / "dev.json", demo_rows(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(folder / "assets"))
        patch.setattr("asrflow.acoustic.onnx.check._PROBES", ((0.05,), (3.3, 0.4)))
        if request.param == "tdt":
            trace_as_past_2_gb(patch)
        words = ["--from", f"{folder}/tiny", f"root={folder}/workspace", f"corpus.dev={dev}"]
        assert main(["export", *words]) == 0
    [made] = Store(folder / "workspace").artifacts("export")
    return made


@pytest.fixture(scope="module")
def model(export):
    from asrflow.acoustic.model.model import AcousticModel

    return AcousticModel.restore(export.path / "model.nemo")


def test_every_client_writes_what_nemo_does(export, model, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(folder := Path(shutil.copytree(export.path, tmp_path / "elsewhere")))
    soundfile.write("speech.wav", demo_rows(1)[0].load_audio(), 16_000)
    clip, _ = soundfile.read("speech.wav", dtype="float32")
    expected = [" ".join(model.nemo.transcribe([clip], verbose=False)[0].text.split())]
    assert len(expected[0]) > 20
    assert export.metrics["differing_transcripts"] == 0

    assert run_client(folder, "speech.wav") == expected
    assert run_client(folder, "--int8", "speech.wav")[0]
    by_sherpa = sherpa_texts(export.path / "sherpa-onnx", [np.pad(clip, (80, 0))])
    # Its features differ a little, and a random model is quick to change its mind.
    assert count_errors(expected, by_sherpa).cer < 0.6

    card = (folder / "README.md").read_text()
    capfd.readouterr()
    for example in re.findall("```python\n(.*?)```", card, re.DOTALL)[1:]:
        exec(example, {})
    in_onnx_asr, in_sherpa = capfd.readouterr().out.splitlines()
    assert count_errors(expected, [in_onnx_asr]).cer < 0.05
    assert [in_sherpa] == by_sherpa


def test_the_clients_share_one_encoder_with_one_file_of_weights(export):
    own, sherpa = export.path / "onnx", export.path / "sherpa-onnx"
    assert (own / "encoder-model.onnx").samefile(sherpa / "encoder.onnx")
    assert (own / "encoder-model.int8.onnx").samefile(sherpa / "encoder.int8.onnx")
    graphs = [name for name in os.listdir(own) if ".onnx" in name]
    assert len(graphs) == len(os.listdir(own)) - 3 <= 8
    for weights in own.glob("encoder*.data"):
        assert weights.samefile(sherpa / weights.name)
        assert weights.stat().st_mode == (own / "vocab.txt").stat().st_mode


@pytest.mark.parametrize(
    "weight", ["decoder.prediction.dec_rnn.lstm.weight_hh_l0", "joint.enc.bias"]
)
def test_graphs_that_differ_from_the_model_are_refused(export, weight):
    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.onnx.check import Comparison
    from asrflow.acoustic.onnx.transducer import TransducerGraphs

    other = AcousticModel.restore(export.path / "model.nemo")
    other.nemo.get_parameter(weight).data += 0.3
    with pytest.raises(AsrflowError, match="differs from PyTorch"):
        Comparison(TransducerGraphs(other, export.path), tolerance=0.01).on_rows([])


def test_the_card_credits_the_published_model(export):
    card, wer = (export.path / "README.md").read_text(), export.metrics["served"]["dev"]["greedy"]
    licence = "CC-BY-4.0, https://creativecommons.org/licenses/by/4.0/"
    assert re.search(rf"original \| tiny\S+ \| {licence} \| {100 * wer:.2f} % \| - ", card)
    assert "A transducer speech recogniser" in card
    assert not traces_in(export.path, export.path.parents[3])


def test_flashlight_is_refused(export, cli):
    words = ("--from", export.metrics["model_file"], f"root={export.path.parents[2]}")
    result = cli("export", *words, "export.decoder=flashlight")
    assert result.status == 2
    assert "cannot decode a transducer" in result.err
