"""The windows of a streaming server, and searching rows in several processes."""

import os

import numpy as np
import pytest
import soundfile
import torch

from asrflow.acoustic.decoding import ctc, searched
from asrflow.acoustic.decoding.recogniser import Options
from asrflow.acoustic.decoding.search import GreedySearch
from asrflow.acoustic.decoding.streaming import streamed, streamed_segments
from asrflow.acoustic.long_audio.clips import LongAudio
from asrflow.acoustic.settings import Window
from asrflow.io.rows import Row

FRAME = 640


class Clock:
    """In a model's place: each frame gives its first sample, its clip's ends, and a blank."""

    samples_per_frame, frame_seconds, blank, lookahead = FRAME, 0.04, 3, None

    def __init__(self):
        self.calls = []

    def log_probs(self, clips):
        self.calls.append(len(clips))
        return [
            torch.tensor(
                [[at, clip[0], clip[-1] + 1, -(at // FRAME % 40 > 9)] for at in clip[::FRAME]]
            )
            for clip in (each.tolist() for each in clips)
        ]

    def text(self, ids):
        return " ".join(map(str, ids))


@pytest.mark.parametrize("samples", [1, 2560, 30_000, 61_440, 100_001])
@pytest.mark.parametrize("block", [999, 200_000])
def test_each_frame_comes_once_from_the_window_around_its_chunk(samples, block):
    audio, model = np.arange(samples, dtype=np.float32), Clock()
    blocks = (audio[start : start + block] for start in range(0, samples, block))
    found = torch.cat(list(streamed(model, blocks, Window(150, 1920), 60)))
    expected = [
        [at, max(0, (chunk := at // 2560 * 2560) - 30_720), min(samples, chunk + 2560 + 30_720)]
        for at in range(0, samples, FRAME)
    ]
    assert found[:, :3].tolist() == expected
    assert sum(model.calls) == len({(start, end) for _, start, end in expected})
    assert len(model.calls) <= 3


def test_a_long_stream_is_searched_in_parts_that_end_in_pauses():
    audio = np.arange(300 * FRAME, dtype=np.float32)
    recording = LongAudio(lambda: [audio])
    [segment] = streamed_segments(Clock(), recording, Window(160, 160), 4.0, lambda _: None)
    parts = [(part[:, 0] // FRAME).tolist() for part in segment.log_probs]
    assert [frame for part in parts for frame in part] == list(range(300))
    assert len(parts) > 2
    assert all(part[0] % 40 == 5 for part in parts[1:])


class Signed(GreedySearch):
    def tidy(self, text):
        return f"{text}/{os.getpid()}"


def test_workers_give_the_same_texts_and_kept_rows_are_not_computed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(searched, "_SECONDS_WORTH_A_WORKER", 0.01)
    rows, model, done = [], Clock(), []
    for number, level in enumerate([0.5, -0.5, 0.25, -0.25, 0.1]):
        samples = np.linspace(level, -level * 4 / 3, 3200 + 800 * number).clip(-1, 0.99)
        soundfile.write(path := tmp_path / f"{number}.wav", samples, 16_000)
        rows.append(Row(str(path), 0.0, len(samples) / 16_000, "", {}))
    shared = ctc.CtcRecogniser(model, Options(0.5, workers=2))
    [expected] = shared.transcribe_rows(rows, lambda _: None, keep=True)
    calls = len(model.calls)
    [found] = shared.transcribe_rows(rows, done.append, [Signed()])
    texts, processes = zip(*(text.split("/") for text in found), strict=True)
    assert (list(texts), len(model.calls)) == (expected, calls)
    assert len(set(expected)) > 1
    assert str(os.getpid()) not in processes
    assert sum(done) == pytest.approx(sum(row.duration for row in rows))
