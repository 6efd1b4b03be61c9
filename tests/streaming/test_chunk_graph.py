"""`onnx-streaming/`, and the rest of a cache-aware model's export."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asrflow.acoustic.decoding.ctc import CtcRecogniser
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.onnx import check
from asrflow.acoustic.onnx.streaming import ChunkGraph
from asrflow.base.errors import AsrflowError
from asrflow.export.nemo_copy import model_config
from asrflow.scoring.errors import count_errors
from benchmarks.onnx_clients import sherpa_streaming_texts
from tests.support.export import FAST, demo_rows, run_client
from tests.support.scoring import write_manifest

pytestmark = pytest.mark.slow


def test_the_export_at_another_lookahead_runs_in_sherpa(
    cache_aware_file, cli, tmp_path, no_tools, monkeypatch, capfd
):
    monkeypatch.setattr(check, "_PROBES", ((0.05,), (1.3, 0.4)))
    rows = demo_rows(2)
    made = cli(
        *("export", "--json", "--from", cache_aware_file, f"root={tmp_path}/workspace"),
        *(f"corpus.dev={write_manifest(tmp_path / 'dev.json', rows)}", "decoding.lookahead_ms=0"),
    ).json["export"]
    folder = Path(shutil.copytree(made["path"], tmp_path / "elsewhere"))
    assert made["metrics"]["onnx_streaming"]["max_logit_difference"] < 1e-3
    encoder = model_config(folder / "model.nemo").encoder
    assert (encoder.att_context_size, encoder.att_context_probs) == ([[8, 0], [8, 3]], [0.25, 0.75])
    script = (folder / "riva" / "build_streaming.sh").read_text()
    assert "--featurizer.norm_per_feature=False" in script
    assert "--right_padding_size=0.0" in script

    model = AcousticModel.restore(cache_aware_file)
    model.use_lookahead(0)
    clips = [np.pad(row.load_audio(), (0, 8000)) for row in rows]
    expected = CtcRecogniser(model).texts(model.log_probs(clips))
    delayed = [np.pad(clip, (80, 0)) for clip in clips]
    found = sherpa_streaming_texts(folder / "onnx-streaming", delayed, silence_seconds=0)
    assert count_errors(expected, found).cer < 0.05

    monkeypatch.chdir(folder)
    soundfile.write("speech.wav", clips[0], 16_000)
    assert count_errors(expected[:1], run_client(folder, "speech.wav")).cer < 0.05
    card = (folder / "README.md").read_text()
    assert "import onnx_asr" not in card
    assert re.search(r"0 ms \\?\(chosen\\?\) \| 40 ms", card)
    [example] = [code for code in re.findall("```python\n(.*?)```", card, re.S) if "Online" in code]
    capfd.readouterr()
    exec(example, {})
    assert count_errors(expected[:1], [capfd.readouterr().out]).cer < 0.05


def test_the_check_passes_a_fastconformer_and_refuses_other_caches(make_cache_aware, tmp_path):
    model = AcousticModel(make_cache_aware(**FAST))
    ChunkGraph.write(model, tmp_path, opset=17)
    comparison = check.Comparison(ChunkGraph(model, tmp_path), 1e-3)
    assert len(comparison.in_chunks(demo_rows(3))) == 3

    model.encoder.att_context_size = [4, 3]
    model.lookaheads = [replace(model.lookaheads[0], left=4)]
    with pytest.raises(AsrflowError, match=r"streaming/model\.onnx differs from PyTorch"):
        comparison.in_chunks([])
