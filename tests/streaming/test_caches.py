"""Chunk by chunk through the caches, against one pass over the whole row."""

from pathlib import Path

import numpy as np
import pytest
import torch

from asrflow.acoustic.decoding.caches import cached_rows, cached_stream
from asrflow.acoustic.model.model import AcousticModel
from asrflow.base.files import read_json_lines
from tests.support.export import FAST, demo_rows
from tests.support.scoring import write_manifest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[{}, FAST | {"conv_norm_type": "layer_norm"}])
def model(request, make_cache_aware):
    return AcousticModel(make_cache_aware(**request.param))


@pytest.mark.parametrize("lookahead", [0, 1])
def test_the_frames_are_those_of_the_whole_row(model, lookahead):
    model.use_lookahead(model.lookaheads[lookahead].ms)
    audio, chunk = demo_rows(1)[0].load_audio()[4000:], 4 * model.samples_per_frame
    ends = [1, 700, *(chunk + more for more in (-640, -385, -1, 0, 160, 257)), 5 * chunk + 99]
    clips = [audio[:end] for end in ends]
    for clip, in_a_batch in zip(clips, cached_rows(model, clips), strict=True):
        [whole] = model.log_probs([clip])
        torch.testing.assert_close(in_a_batch, whole, atol=1e-4, rtol=0)
        for size in (333, len(clip)):
            blocks = (clip[start : start + size] for start in range(0, len(clip), size))
            found = torch.cat(list(cached_stream(model, blocks)))
            torch.testing.assert_close(found, whole, atol=1e-4, rtol=0)


def test_a_chunk_comes_out_once_its_audio_is_there(model):
    model.use_lookahead(None)
    chunk, given = 4 * model.samples_per_frame, []

    def blocks():
        for _ in range(3):
            given.append(chunk)
            yield np.zeros(chunk, np.float32)

    found = [(len(given), len(part)) for part in cached_stream(model, blocks())]
    assert found[:3] == [(1, 4), (2, 4), (3, 4)]


def test_evaluate_scores_each_lookahead_and_the_report_plots_them(cache_aware_file, cli, tmp_path):
    dev = write_manifest(tmp_path / "dev.json", demo_rows(3))
    command = ("evaluate", "--from", cache_aware_file, f"root={tmp_path}", f"corpus.dev={dev}")

    def rows(result):
        return list(read_json_lines(Path(result.json["evaluate"]["path"]) / "dev.jsonl"))

    unstreamed = rows(cli(*command, "--json", "decoding.lookahead_ms=0"))
    result = cli(*command, "--json", "decoding.streaming=true")
    for row, other in zip(rows(result), unstreamed, strict=True):
        assert row["pred_text"] == row["offline_text"] != other["pred_text"]
        assert row["lookahead_0ms_text"] == other["pred_text"]

    scores = result.json["evaluate"]["metrics"]["dev"]
    expected = [
        f"0 ms 40 ms {100 * scores['lookahead_0ms']['wer']:.2f} %",
        f"120 ms (chosen) 160 ms {100 * scores['wer']:.2f} %",
    ]
    assert " ".join(expected) in " ".join(result.err.split())
    assert cli("report", f"evaluate/{result.json['evaluate']['key']}", command[3]).status == 0
    page = (tmp_path / "report.html").read_text()
    assert "WER against latency" in page
    assert "<td>120 ms (chosen)</td><td>160 ms</td>" in page

    refused = cli(*command, "decoding.lookahead_ms=80")
    assert refused.status == 2
    assert "Choose from: 0, 120." in refused.err
