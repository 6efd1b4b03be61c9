"""Graphs of other architectures and opsets than the demo's, whose export the stage's tests make."""

import onnx
import pytest

from asrflow.base.errors import AsrflowError
from benchmarks.onnx_clients import onnx_asr_texts, sherpa_texts
from tests.support.export import FAST, demo_rows, learn_by_heart, small_conformer

pytestmark = pytest.mark.slow


def copy_of(nemo, folder):
    from asrflow.acoustic.model.model import AcousticModel

    nemo.save_to(folder / "copy.nemo")
    return AcousticModel.restore(folder / "copy.nemo")


def export_graph(nemo, folder, opset=17, seconds=60):
    from asrflow.acoustic.onnx.ctc import CtcGraph
    from asrflow.export.build import prepare_for_tracing

    model = copy_of(nemo, folder)
    facts = prepare_for_tracing(model, folder / "copy.nemo", seconds)
    CtcGraph.write(model, folder, opset)
    return facts


def check(nemo, folder, rows=()):
    from asrflow.acoustic.onnx.check import Comparison
    from asrflow.acoustic.onnx.ctc import CtcGraph

    return Comparison(CtcGraph(copy_of(nemo, folder), folder), tolerance=1e-3).on_rows(rows)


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
    facts = export_graph(nemo, tmp_path)
    checked = check(nemo, tmp_path, rows)

    clips = [row.load_audio() for row in rows]
    expected = [result.text for result in nemo.transcribe(clips, verbose=False)]
    assert expected == [row.text for row in rows]
    assert onnx_asr_texts(tmp_path / "onnx", clips) == expected
    assert sherpa_texts(tmp_path / "onnx", clips) == expected
    assert facts.ms_per_timestep == ms_per_timestep
    assert checked == (expected, expected)


@pytest.mark.parametrize(("opset", "ir_version"), [(14, 7), (19, 9), (20, 9)])
def test_other_opsets(tmp_path, opset, ir_version):
    nemo = small_conformer(tmp_path, **FAST)
    export_graph(nemo, tmp_path, opset)
    graph = onnx.load(tmp_path / "onnx" / "model.onnx")
    assert (graph.opset_import[0].version, graph.ir_version) == (opset, ir_version)
    check(nemo, tmp_path)


def test_a_short_table_of_positions_fails_the_check_until_it_is_grown(tmp_path):
    nemo = small_conformer(tmp_path, pos_emb_max_len=300, **FAST)
    export_graph(nemo, tmp_path, seconds=1)
    with pytest.raises(AsrflowError, match="60 s"):
        check(nemo, tmp_path)

    facts = export_graph(nemo, tmp_path)
    check(nemo, tmp_path)
    assert 60 < facts.longest_seconds < 61
