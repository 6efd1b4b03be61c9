"""Evaluation, transcription and the export with two simulated GPUs, against the CPU."""

import shutil
import threading
from itertools import islice

import pytest
import soundfile
import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.api import Workspace
from asrflow.base.bundle import DEMO_DIR
from asrflow.base.files import read_json_lines
from asrflow.base.parallel import on_replicas
from asrflow.io.rows import SAMPLE_RATE, read_rows
from tests.gpu.simulated_cuda.gpu import observed
from tests.support.export import QUICK

ROWS = list(islice(read_rows(DEMO_DIR / "dev.json"), 4))
GPUS = ("trainer.accelerator=gpu",)
BEAM = (
    "decoding=beam_lm",
    "decoding.lm_weight=1",
    "decoding.insertion_bonus=1",
    "decoding.beam_size=4",
)


@pytest.fixture(scope="module")
def workspace(trained, tmp_path_factory):
    copy = tmp_path_factory.mktemp("decoding") / "workspace"
    return Workspace(shutil.copytree(trained.root, copy, symlinks=True))


@pytest.fixture
def devices_used(monkeypatch):
    """The first two batches wait for each other, so they must be on the GPUs at the same time."""
    used, both, log_probs = [], threading.Barrier(2, timeout=60), AcousticModel.log_probs

    def noting(model, clips):
        if clips[0].any():  # not the silence with which a model measures its frames
            used.append(str(model.device))
            if len(used) <= 2:
                both.wait()
        return log_probs(model, clips)

    monkeypatch.setattr(AcousticModel, "log_probs", noting)
    return used


def test_evaluation_uses_every_gpu_and_keeps_each_text_with_its_row(workspace, devices_used):
    few = ("decoding.max_seconds=12", "decoding.batch_seconds=4")
    evaluation = workspace.evaluate(*GPUS, *few)["evaluate"]
    assert set(devices_used) == {"cuda:0", "cuda:1"}
    rows = list(read_json_lines(evaluation.path / "dev.jsonl"))
    assert len(rows) > 3
    assert [row["pred_text"] for row in rows] == [row["text"] for row in rows]


def test_transcription_uses_every_gpu_keeps_the_order_and_outlives_a_bad_file(
    workspace, devices_used, tmp_path
):
    (bad := tmp_path / "bad.wav").write_text("no audio")
    files = [row.audio_filepath for row in ROWS]
    found = workspace.transcribe(*files[:2], bad, *files[2:], *GPUS)
    assert set(devices_used) == {"cuda:0", "cuda:1"}
    assert [file["text"] for file in found["files"]] == [row.text for row in ROWS]
    assert [file["audio_filepath"] for file in found["failed"]] == [str(bad)]


def test_a_replicas_error_reaches_the_caller_and_leaves_no_thread():
    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        list(on_replicas("ab", lambda _, task: 1 / task, range(-50, 50)))
    assert threading.active_count() == before


@pytest.fixture
def first_words(tmp_path):
    """A search takes hundreds of operators for each frame."""
    soundfile.write(path := tmp_path / "words.wav", ROWS[0].load_audio()[:SAMPLE_RATE], SAMPLE_RATE)
    return path


@pytest.fixture
def triton(monkeypatch):
    """Triton as NeMo sees it when it is installed. Each launch is noted with the current GPU."""
    from nemo.collections.asr.parts.submodules.ngram_lm import ngram_lm_batched as nemo

    launches = []

    def launch(lm, states):
        launches.append((states.device.index, torch.cuda.current_device()))
        return lm._advance_pytorch(states)

    monkeypatch.setattr(nemo, "TRITON_AVAILABLE", True)
    monkeypatch.setattr(nemo.NGramGPULanguageModel, "_advance_triton", launch)
    return launches


def test_beam_search_needs_no_compiler_and_finds_the_cpus_words(
    workspace, first_words, triton, monkeypatch, tmp_path, capfd
):
    monkeypatch.setattr("asrflow.acoustic.gpus.find_spec", lambda _: object())
    monkeypatch.setattr("asrflow.acoustic.gpus.shutil.which", lambda _: None)
    (tmp_path / "boost.txt").write_text("zum frühstück\n")
    words = (first_words, *BEAM, f"decoding.boost={tmp_path / 'boost.txt'}")
    operators = set()
    with observed(lambda name, *_: operators.add(name)):
        [on_gpu] = workspace.transcribe(*words, *GPUS)["files"]
    assert "topk" in operators
    assert triton == []
    assert "there is no C compiler" in capfd.readouterr().err
    assert on_gpu["text"].startswith("zum frühstück")
    assert [on_gpu] == workspace.transcribe(*words, "decoding.device=cpu")["files"]


def test_triton_is_launched_on_the_gpu_that_has_the_lm(workspace, first_words, triton, monkeypatch):
    monkeypatch.setattr("asrflow.acoustic.decoding.beam.triton_obstacle", lambda: None)
    [file] = workspace.transcribe(first_words, *BEAM, "decoding.device=cuda:1")["files"]
    assert file["text"].startswith("zum frühstück")
    assert set(triton) == {(1, 1)}


@pytest.mark.usefixtures("no_tools")
def test_the_export_on_a_machine_with_gpus(workspace):
    few = ("decoding.max_seconds=8", "export.check_rows=2", "export.decoder=greedy")
    operators = set()
    with observed(lambda name, *_: operators.add(name)):
        export = workspace.export(*GPUS, *QUICK, *few)["export"]
    assert export.metrics["onnx_wer"] == export.metrics["pytorch_wer"] == 0
    assert "convolution" in operators
