"""A streaming model of AN4, trained with the defaults: its WER, in sherpa-onnx, and in a pipe."""

import os
import subprocess
import sys

import numpy as np
import psutil
import pytest

from asrflow.api import Workspace
from asrflow.base.files import read_json_lines
from asrflow.io.rows import SAMPLE_RATE, SPLITS, read_rows
from asrflow.scoring.errors import count_errors
from asrflow.scoring.evaluation import EvaluationMetrics
from benchmarks.onnx_clients import sherpa_streaming_texts

pytestmark = pytest.mark.acceptance
PIPED_HOURS = 3


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(os.environ.get("ASRFLOW_TEST_AN4_WORKSPACE") or tmp_path_factory.mktemp("an4"))


@pytest.fixture(scope="module")
def sets(real_data):
    return [f"corpus.{split}={real_data / 'an4' / split}.json" for split in SPLITS]


@pytest.fixture(scope="module")
def made(workspace, sets):
    return workspace.train("name=streaming", "experiment=streaming", *sets)


@pytest.fixture(scope="module")
def spoken(real_data):
    rows = list(read_rows(real_data / "an4" / "test.json"))
    return [row.text.lower() for row in rows], [row.load_audio() for row in rows]


def test_the_caches_give_the_transcripts_of_whole_rows(made):
    scored = made["evaluate"]
    print(EvaluationMetrics.of(scored).rates_by_latency())
    rows = list(read_json_lines(scored.path / "test.jsonl"))
    assert [row["pred_text"] for row in rows] == [row["offline_text"] for row in rows]
    assert len(scored.metrics["decoding"]["lookaheads"]) > 1


def test_the_wer_is_within_1_5_times_the_offline_models(made, workspace, sets):
    offline = workspace.train("name=an4", *sets)["evaluate"].metrics["test"]["wer"]
    print("offline", offline)
    assert made["evaluate"].metrics["test"]["wer"] <= 1.5 * offline


def test_sherpa_onnx_gets_that_wer_within_two_points(made, workspace, spoken):
    export = workspace.export("export.written_form=false", model=made["train"].key)["export"]
    found = sherpa_streaming_texts(export.path / "onnx-streaming", spoken[1])
    wer = count_errors(spoken[0], found).wer
    print("sherpa-onnx", wer, export.metrics["onnx_streaming"])
    assert wer == pytest.approx(made["evaluate"].metrics["test"]["wer"], abs=0.02)


def test_hours_in_a_pipe_take_no_more_memory_than_minutes(made, workspace, spoken, tmp_path):
    """The test set again and again, as one stream."""
    pcm = (np.concatenate(spoken[1]) * 32767).astype("<i2").tobytes()
    rounds = round(PIPED_HOURS * 3600 * 2 * SAMPLE_RATE / len(pcm))
    command = [sys.executable, "-m", "asrflow", "transcribe", "-", "--raw-rate", str(SAMPLE_RATE)]
    command += ["--from", made["train"].key, f"root={workspace.root}", "decoding=greedy"]
    with (
        (tmp_path / "words").open("wb") as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output) as child,
    ):
        held, process = [], psutil.Process(child.pid)
        for _ in range(rounds):
            child.stdin.write(pcm)
            held.append(process.memory_info().rss / 1e6)
        times = process.cpu_times()
    assert child.returncode == 0
    words = (tmp_path / "words").read_text().split()
    last = " ".join(words[-len(words) // rounds :])
    wer = count_errors([" ".join(spoken[0])], [last]).wer
    print("MB after each round", held, "CPU seconds", times.user + times.system, "WER", wer)
    assert max(held) < held[2] + 20
    assert wer < made["evaluate"].metrics["test"]["wer"] + 0.1
