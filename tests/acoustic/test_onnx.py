"""Graphs of other architectures and opsets than the demo's, whose export the stage's tests make."""

import onnx
import pytest

from asrflow.base.errors import AsrflowError
from asrflow.export.onnx_folder import GRAPH_NAME, complete_onnx_folder
from benchmarks.onnx_clients import onnx_asr_texts, sherpa_texts
from tests.support.export import FAST, demo_rows, learn_by_heart, small_conformer

pytestmark = pytest.mark.slow


def copy_of(nemo, folder):
    from asrflow.acoustic.model.model import AcousticModel

    nemo.save_to(folder / "copy.nemo")
    return AcousticModel.restore(folder / "copy.nemo")


def export_graph(nemo, folder, opset=17, seconds=60):
    from asrflow.acoustic.onnx.trace import trace_graph
    from asrflow.export.build import prepare_for_tracing

    folder.mkdir()
    model = copy_of(nemo, folder.parent)
    facts = prepare_for_tracing(model, folder.parent / "copy.nemo", seconds)
    trace_graph(model, folder / GRAPH_NAME, opset)
    return facts, complete_onnx_folder(folder, facts)


def check(nemo, folder, rows=()):
    from asrflow.acoustic.onnx.check import check_graph

    return check_graph(copy_of(nemo, folder.parent), folder / GRAPH_NAME, rows, tolerance=0.01)


@pytest.mark.parametrize(
    ("options", "ms_per_timestep"),
    [
        pytest.param({"wordpiece": True}, 40, id="4x-wordpiece"),
        pytest.param(FAST, 80, id="8x"),
        pytest.param({**FAST, "att_context_size": [4, 4]}, 80, id="8x-local"),
    ],
)
def test_both_clients_give_nemos_transcripts_from_raw_audio(tmp_path, options, ms_per_timestep):
    rows = demo_rows(2)
    nemo = learn_by_heart(small_conformer(tmp_path, **options), rows)
    facts, _ = export_graph(nemo, tmp_path / "onnx")
    checked = check(nemo, tmp_path / "onnx", rows)

    clips = [row.load_audio() for row in rows]
    expected = [result.text for result in nemo.transcribe(clips, verbose=False)]
    assert expected == [row.text for row in rows]
    assert onnx_asr_texts(tmp_path / "onnx", clips) == expected
    assert sherpa_texts(tmp_path / "onnx", clips) == expected
    assert facts.ms_per_timestep == ms_per_timestep
    assert checked["onnx_wer"] == checked["pytorch_wer"] == 0


@pytest.mark.parametrize(("opset", "ir_version"), [(14, 7), (19, 9), (20, 9)])
def test_other_opsets(tmp_path, opset, ir_version):
    nemo = small_conformer(tmp_path, **FAST)
    assert export_graph(nemo, tmp_path / "onnx", opset)[1] == ir_version
    assert onnx.load(tmp_path / "onnx" / GRAPH_NAME).opset_import[0].version == opset
    assert check(nemo, tmp_path / "onnx")["max_logit_difference"] < 1e-3


def test_a_short_table_of_positions_fails_the_check_until_it_is_grown(tmp_path):
    nemo = small_conformer(tmp_path, pos_emb_max_len=300, **FAST)
    export_graph(nemo, tmp_path / "short", seconds=1)
    with pytest.raises(AsrflowError, match="60 s"):
        check(nemo, tmp_path / "short")

    facts, _ = export_graph(nemo, tmp_path / "grown")
    assert check(nemo, tmp_path / "grown")["onnx_wer"] is None
    assert 60 < facts.longest_seconds < 61
