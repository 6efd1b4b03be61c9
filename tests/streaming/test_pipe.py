"""`asrflow transcribe -`."""

import io
import os
import signal
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
import soxr

from asrflow.cli.commands import transcribe as command
from asrflow.io.audio.file import Fault
from asrflow.io.audio.pipe import ArrivingAudio
from asrflow.pipeline.decoding import live
from asrflow.scoring.errors import count_errors
from tests.support.export import demo_rows

slow = pytest.mark.slow
TONE = (0.3 * np.sin(np.arange(32_000) / 9)).astype(np.float32)
_PATIENCE = 60


def encoded(audio, rate=16_000, format="WAV", subtype=None):
    soundfile.write(buffer := io.BytesIO(), audio, rate, subtype, format=format)
    return buffer.getvalue()


def with_size(wav, size):
    return wav[:40] + size.to_bytes(4, "little") + wav[44:]


def joined(format, between=b""):
    return between.join(encoded(part, format=format) for part in (TONE[:9000], TONE[9000:]))


@contextmanager
def pipe_of(data, stays_open_until=None):
    reading, writing = os.pipe()
    in_time = []

    def write():
        with open(writing, "wb") as file:
            file.write(data)
            file.flush()
            in_time.append(stays_open_until is None or stays_open_until.wait(_PATIENCE))

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    with io.FileIO(reading) as stream:
        yield stream
        writer.join()
    assert in_time == [True]


def received(data, raw_rate=None):
    with pipe_of(data) as stream:
        audio = ArrivingAudio(stream, raw_rate)
        return np.concatenate([TONE[:0], *audio.blocks(lambda: False)]), audio.fault


STREAMS = {
    "wav": (encoded(TONE), None),
    "wav of unknown size": (with_size(encoded(TONE), 0xFFFFFFFF), None),
    "wav of size 0": (with_size(encoded(TONE), 0), None),
    "wav that outlasts its size": (with_size(encoded(TONE), 2000), None),
    "wav with tags": (encoded(TONE) + b"LIST\x04\x00\x00\x00INFO", None),
    "float wav": (encoded(TONE, subtype="FLOAT"), None),
    "stereo": (encoded(soxr.resample(np.c_[TONE, TONE], 16_000, 44_100), 44_100), None),
    "channels that cancel": (encoded(np.c_[TONE, -TONE]), None),
    "joined wavs": (joined("WAV"), None),
    "joined wavs with tags": (joined("WAV", b"LIST\x04\x00\x00\x00INFO"), None),
    "joined wavs of two kinds": (
        with_size(encoded(TONE[:9000]), 0) + encoded(np.c_[TONE, TONE][9000:], subtype="FLOAT"),
        None,
    ),
    "joined flacs": (joined("FLAC"), None),
    "flac": (encoded(TONE, format="FLAC"), None),
    "ogg": (encoded(TONE, format="OGG"), None),
    "raw": (encoded(soxr.resample(TONE, 16_000, 8000), 8000, "RAW", "PCM_16"), 8000),
}


@pytest.mark.parametrize("kind", STREAMS)
def test_any_stream_gives_the_same_audio(kind):
    audio, fault = received(*STREAMS[kind])
    assert fault is None
    assert len(audio) == pytest.approx(len(TONE), abs=512 if kind == "ogg" else 0)
    assert np.abs(audio[: len(TONE)] - TONE).mean() < 0.005


def test_a_joined_file_is_found_however_its_bytes_arrive():
    class Trickle(io.BytesIO):
        def read(self, size):
            return super().read(min(size, 7))

    audio = ArrivingAudio(Trickle(with_size(encoded(TONE[:500]), 0) * 2), None)
    assert np.allclose(np.concatenate([*audio.blocks(lambda: False)]), [*TONE[:500]] * 2, atol=1e-4)


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"", Fault.EMPTY),
        (encoded(TONE[:0]), Fault.EMPTY),
        (b"this is no audio\n" * 9, Fault.NOT_AUDIO),
        (encoded(TONE, format="RAW", subtype="PCM_16"), Fault.NOT_AUDIO),
        (encoded(TONE[:99] * np.nan, subtype="FLOAT"), Fault.NOT_FINITE),
    ],
    ids=["nothing", "a header", "text", "raw with no rate", "NaN"],
)
def test_what_is_no_audio_is_named(data, fault):
    assert received(data)[1] is fault


@pytest.fixture
def piped(cli, monkeypatch):
    def run(data, *arguments, stays_open_until=None):
        with pipe_of(data, stays_open_until) as stream:
            monkeypatch.setattr(sys, "stdin", stream)
            return cli("transcribe", "-", *arguments)

    return run


@slow
def test_a_cache_aware_model_writes_the_words_of_the_file(piped, cli, cache_aware_file, tmp_path):
    (tmp_path / "a.wav").write_bytes(wav := encoded(demo_rows(1)[0].load_audio()))
    model = ("--json", "--from", cache_aware_file, f"root={tmp_path}")
    [expected] = cli("transcribe", tmp_path / "a.wav", *model).json["files"]
    [found] = piped(wav, *model).json["files"]
    assert len(expected["words"]) > 3
    assert (found["text"], found["duration"]) == (expected["text"], expected["duration"])
    assert [word["start"] for word in found["words"]] == [w["start"] for w in expected["words"]]

    refused = piped(b"this is no audio", *model)
    assert refused.status == 2
    assert "--raw-rate" in refused.err


@slow
def test_words_come_while_the_pipe_is_open_and_ctrl_c_loses_none(piped, trained, monkeypatch):
    row, say, stopped = demo_rows(1)[0], command.say, threading.Event()

    def say_and_interrupt(text="", end="\n"):
        say(text, end)
        if not stopped.is_set():
            signal.raise_signal(signal.SIGINT)
            stopped.set()

    monkeypatch.setattr(command, "say", say_and_interrupt)
    wav = encoded(np.pad(row.load_audio(), (0, 8000)))
    result = piped(wav, f"root={trained.root}", stays_open_until=stopped)
    assert result.status == 130
    assert "not cache-aware" in result.err
    assert result.out.endswith("\n")
    assert count_errors([row.text], [result.out]).wer < 0.3


def test_written_form_waits_for_the_pause():
    class Joining:
        def rewrite(self, words):
            return ["+".join(words)]

    found = [(["twenty"], False), (["one"], True), (["two"], True)]
    assert list(live._written(found, Joining())) == [(["twenty+one"], True), (["two"], True)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("-", "a.wav"), "beside files"),
        (("-", "--srt", "folder"), "--srt is for files"),
        (("a.wav", "--raw-rate", "8000"), "for audio from a pipe"),
        (("-",), "none is connected"),
    ],
)
def test_what_a_pipe_cannot_do_is_refused(cli, monkeypatch, arguments, words):
    monkeypatch.setattr(sys, "stdin", None)
    result = cli("transcribe", *arguments)
    assert result.status == 2
    assert words in result.err
