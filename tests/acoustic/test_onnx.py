import onnx
import pytest
import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.onnx.check import LONGEST_SECONDS, check_graph
from asrflow.acoustic.onnx.trace import cover_seconds, describe_model, trace_graph
from asrflow.base.errors import AsrflowError
from asrflow.export.facts import ModelFacts
from asrflow.export.onnx_folder import GRAPH_NAME, complete_onnx_folder, has_external_weights
from benchmarks.onnx_clients import onnx_asr_texts, sherpa_texts
from tests.support.export import (
    FAST,
    demo_rows,
    learn_by_heart,
    small_conformer,
)

slow = pytest.mark.slow


def copy_of(model, folder):
    AcousticModel(model).save(folder / "copy.nemo")
    return AcousticModel.restore(folder / "copy.nemo")


def export_graph(original, folder, opset=17, seconds=LONGEST_SECONDS):
    folder.mkdir()
    model = copy_of(original, folder.parent)
    cover_seconds(model, seconds)
    facts = ModelFacts(**describe_model(model))
    trace_graph(model, folder / GRAPH_NAME, opset)
    return facts, complete_onnx_folder(folder, facts)


@pytest.mark.parametrize(
    ("options", "ms_per_timestep"),
    [
        pytest.param({}, 40, id="4x"),
        pytest.param(FAST, 80, id="8x"),
        pytest.param({**FAST, "att_context_size": [4, 4]}, 80, id="8x-local", marks=slow),
        pytest.param({"wordpiece": True}, 40, id="wordpiece", marks=slow),
    ],
)
def test_both_clients_give_nemos_transcripts_from_raw_audio(tmp_path, options, ms_per_timestep):
    rows = demo_rows(2)
    model = learn_by_heart(small_conformer(tmp_path, **options), rows)
    facts, _ = export_graph(model, tmp_path / "onnx")
    checked = check_graph(
        AcousticModel(model), tmp_path / "onnx" / GRAPH_NAME, rows, tolerance=0.01
    )

    clips = [row.load_audio() for row in rows]
    expected = [result.text for result in model.transcribe(clips, verbose=False)]
    assert expected == [row.text for row in rows]
    assert onnx_asr_texts(tmp_path / "onnx", clips) == expected
    assert sherpa_texts(tmp_path / "onnx", clips) == expected
    assert facts.ms_per_timestep == ms_per_timestep
    assert checked["onnx_wer"] == checked["pytorch_wer"] == 0


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    model = small_conformer(folder, **FAST)
    export_graph(model, folder / "onnx")
    return model, folder / "onnx" / GRAPH_NAME


def test_the_graph_has_dynamic_axes_and_an_old_ir_version(exported):
    graph = onnx.load(exported[1])
    shapes = {
        value.name: [axis.dim_value or None for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.graph.input, *graph.graph.output)
    }
    assert shapes == {
        "audio_signal": [None, 80, None],
        "length": [None],
        "logprobs": [None, None, 201],
    }
    assert (graph.ir_version, graph.opset_import[0].version) == (8, 17)
    assert not has_external_weights(exported[1])


@slow
@pytest.mark.parametrize(("opset", "ir_version"), [(14, 7), (19, 9), (20, 9)])
def test_other_opsets(tmp_path, exported, opset, ir_version):
    assert export_graph(exported[0], tmp_path / "onnx", opset)[1] == ir_version
    graph = tmp_path / "onnx" / GRAPH_NAME
    assert onnx.load(graph).opset_import[0].version == opset
    assert check_graph(AcousticModel(exported[0]), graph, [], 0.01)["max_logit_difference"] < 1e-3


@pytest.mark.parametrize("change", [0.1, float("nan")])
def test_a_graph_that_differs_from_the_model_is_refused(tmp_path, exported, change):
    other = copy_of(exported[0], tmp_path)
    with torch.no_grad():
        other.ctc_head.decoder_layers[0].bias[3] += change
    with pytest.raises(AsrflowError, match=r"differs from PyTorch.*export.tolerance=0.01"):
        check_graph(other, exported[1], [], tolerance=0.01)


@slow
def test_a_short_table_of_positions_fails_the_check_until_it_is_grown(tmp_path):
    model = small_conformer(tmp_path, pos_emb_max_len=300, **FAST)
    export_graph(model, tmp_path / "short", seconds=1)
    with pytest.raises(AsrflowError, match="60 s"):
        check_graph(copy_of(model, tmp_path), tmp_path / "short" / GRAPH_NAME, [], 0.01)

    facts, _ = export_graph(model, tmp_path / "grown")
    assert (
        check_graph(AcousticModel(model), tmp_path / "grown" / GRAPH_NAME, [], 0.01)["onnx_wer"]
        is None
    )
    assert 60 < facts.longest_seconds < 61


def test_only_words_that_the_model_can_write_are_spelled(exported):
    model = exported[0]
    assert model.tokenizer.ids_to_text(AcousticModel(model).spell("frühstück")) == "frühstück"
    assert [AcousticModel(model).spell(word) for word in ("Kaffee", "café", "日本")] == [None] * 3
