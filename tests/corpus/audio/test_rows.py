"""What happens to each kind of audio file, and to durations that do not match it."""

import os
import resource
import shutil
import subprocess
import sys
import tracemalloc
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr

from asrflow.base.errors import UserError
from asrflow.corpus.audio.converted import write_flac
from asrflow.io.audio import mono
from asrflow.io.rows import read_rows
from tests.support.audio_files import NOTES, by_libsndfile, notes_in, stating, tone
from tests.support.corpora import clip_row, noise, write_clip, write_corpus, write_lines

LEVELS = pytest.mark.parametrize("check", ["full", "header"])


@pytest.fixture
def verdict(data, merge):
    """The merged row for one audio file, or the reason why there is none."""

    def judge(name, check="full", **fields):
        row = {"audio_filepath": name, "text": "x", **fields}
        merged = merge(write_lines(data / "m.json", [row, clip_row(data, "ok.wav")]), check=check)
        return merged.rejected[0]["reason"] if merged.rejected else merged.rows()[0]

    return judge


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


@LEVELS
def test_files_that_hold_no_audio_are_rejected(check, data, verdict):
    (data / "empty.wav").touch()
    (data / "page.wav").write_text("<html>404</html>" * 50)
    (data / "folder.wav").mkdir()
    os.mkfifo(data / "pipe.wav")
    write_clip(data / "silent.wav", seconds=0)
    assert verdict("gone.wav", check) == "audio file not found"
    assert verdict("nul\0.wav", check) == "audio file not found"
    for name in ("empty.wav", "silent.wav"):
        assert verdict(name, check) == "audio file is empty"
    for name in ("page.wav", "folder.wav", "pipe.wav"):
        assert verdict(name, check) == "not an audio file"


@pytest.mark.parametrize(
    ("name", "check", "options"),
    [
        *((name, "full", {}) for name in ("a.wav", "a.flac", "a.mp3", "a.ogg", "a.opus", "a.aiff")),
        *((name, "header", {}) for name in ("a.wav", "a.mp3", "a.ogg", "a.aiff")),
        ("a.wav", "header", {"subtype": "FLOAT"}),
        ("a.wav", "header", {"format": "WAVEX"}),
        ("a.flac", "header", {"rate": 22_050}),
    ],
)
def test_a_file_cut_short_is_rejected(name, check, options, data, verdict):
    halve(write_clip(data / name, seconds=4, **options))
    assert verdict(name, check) == "audio file is cut short"


@LEVELS
def test_a_wav_written_to_a_pipe_is_not_taken_for_cut_short(check, data, verdict):
    content = bytearray(write_clip(data / "a.wav").read_bytes())
    content[4:8] = content[40:44] = b"\xff\xff\xff\xff"
    (data / "a.wav").write_bytes(content)
    assert len(verdict("a.wav", check).load_audio()) == 16_000


@LEVELS
def test_nan_samples_are_rejected(check, data, verdict):
    samples = tone(16_000)
    samples[9000] = np.nan
    soundfile.write(data / "a.wav", samples, 16_000, "FLOAT")
    assert verdict("a.wav", check) == "audio has NaN or infinite samples"


@LEVELS
def test_durations_come_from_the_audio(check, data, merge):
    stated = [1.0, 2.04, 2.004, 4.0]
    rows = [clip_row(data, f"{i}.flac", seconds=2) | {"duration": s} for i, s in enumerate(stated)]
    merged = merge(write_lines(data / "m.json", rows), check=check)
    assert [row.duration for row in merged.rows()] == [2.0, 2.0, 2.0]
    assert merged.metrics["corrected_durations"] == 2
    assert merged.reasons == [(4, "audio shorter than stated")]
    assert merged.rejected[0]["detail"] == "2.00 s found, 4.00 s stated"


def test_segments_are_checked_against_their_file(data, verdict):
    write_clip(data / "a.wav", seconds=3)
    segment = verdict("a.wav", offset=1, duration=0.5)
    assert np.array_equal(segment.load_audio() * 32768, noise("a.wav", 3)[16_000:24_000, 0])
    assert verdict("a.wav", offset=0, duration=0.5).duration == 0.5
    assert verdict("a.wav", offset=2).duration == 1
    assert verdict("a.wav", offset=2, duration=1.03).duration == 1
    assert verdict("a.wav", offset=2, duration=2) == "segment past the end of the audio"
    assert verdict("a.wav", offset=3.5) == "segment past the end of the audio"
    for times in ({"offset": -1}, {"offset": "soon"}, {"offset": 1, "duration": "long"}):
        assert verdict("a.wav", **times) == "offset or duration is not valid"


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_ready_audio_is_used_in_place(name, data, root, verdict):
    path = write_clip(data / name)
    assert verdict(name).audio_filepath == str(path)
    assert not (root / "artifacts/converted").exists()


@LEVELS
@pytest.mark.parametrize(
    ("name", "rate", "subtype"),
    [
        ("a.wav", 44_100, None),
        ("a.wav", 8000, "ULAW"),
        ("a.wav", 16_000, "FLOAT"),
        ("a.flac", 48_000, "PCM_24"),
        ("a.ogg", 22_050, None),
        ("a.mp3", 32_000, None),
    ],
)
def test_other_audio_is_converted_and_its_source_is_untouched(
    check, name, rate, subtype, data, verdict
):
    soundfile.write(data / name, tone(rate), rate, subtype)
    before = (data / name).read_bytes()
    row = verdict(name, check)
    info = soundfile.info(row.audio_filepath)
    assert (info.samplerate, info.channels, info.frames, info.format) == (16_000, 1, 16_000, "FLAC")
    assert np.abs(row.load_audio() - tone(16_000))[800:-800].max() < 0.05
    assert row.fields["original_filepath"] == str(data / name)
    assert (data / name).read_bytes() == before


def test_stereo_is_mixed_down_unless_a_channel_is_chosen(data, verdict):
    left, right = tone(16_000), tone(16_000, hertz=1000)
    soundfile.write(data / "a.wav", np.stack([left, right], axis=1), 16_000)
    assert np.allclose(verdict("a.wav").load_audio(), (left + right) / 2, atol=1e-3)
    assert np.allclose(verdict("a.wav", channel_selector=1).load_audio(), right, atol=1e-3)
    assert verdict("a.wav", channel_selector=2) == "malformed row"


def test_loud_float_audio_is_turned_down_not_clipped(data, verdict):
    soundfile.write(data / "a.wav", tone(16_000) * 30_000, 16_000, "FLOAT")
    assert np.allclose(verdict("a.wav").load_audio(), tone(16_000) / 0.4, atol=1e-3)


@LEVELS
def test_kaldis_archives_are_read_and_its_segments_cut_at_the_end(check, data, merge):
    first, second = (by_libsndfile("WAV", notes=notes) for notes in (NOTES[:3], NOTES[3:]))
    (data / "w.ark").write_bytes(b"r1 " + first + b"r2 " + second)
    places = {"r1": 3, "r2": len(first) + 6, "r3": 5, "r4": 10**9}
    write_lines(data / "wav.scp", [f"{name} w.ark:{at}" for name, at in places.items()])
    spans = ["r1 0 3.3", "r2 1 -1.00", "r2 0 3.49", "r1 0 3.6", "r3 0 1", "r4 0 1"]
    write_lines(data / "segments", [f"u{i} {span}" for i, span in enumerate(spans)])
    write_lines(data / "text", [f"u{i} said" for i in range(len(spans))])
    merged = merge(data, check=check)
    assert [row.duration for row in merged.rows()] == [3, 2, 3]
    assert [notes_in(row.load_audio()) for row in merged.rows()] == [
        NOTES[:3],
        NOTES[4:],
        NOTES[3:],
    ]
    assert merged.reasons == [
        (4, "segment past the end of the audio"),
        *((line, "not an audio file") for line in (5, 6)),
    ]
    (data / "w.ark").write_bytes(b"r1 " + second + b"r2 " + first)
    assert notes_in(merge(data, check=check).rows()[0].load_audio()) == NOTES[3:]


def test_a_long_row_is_converted_as_a_stream_to_the_same_samples(data, monkeypatch):
    monkeypatch.setattr(mono, "_LONGEST_HELD_SECONDS", 10)
    samples = tone(8000, 180)
    samples[-4000:] *= 5  # Too loud, so that all of it is turned down.
    soundfile.write(data / "a.wav", samples, 8000, "FLOAT")
    tracemalloc.start()
    write_flac(data / "a.flac", str(data / "a.wav"), 0, 180, None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < samples.nbytes / 2
    at_once = soxr.resample(samples, 8000, 16_000)
    at_once = np.rint(at_once * (32768 / float(np.abs(at_once).max()))).clip(-32768, 32767)
    assert np.array_equal(soundfile.read(data / "a.flac", dtype="int16")[0], at_once)


@pytest.mark.slow
def test_a_row_of_ten_hours_is_merged_within_a_gigabyte(data, root):
    size = 10 * 3600 * 8000 * 2
    (data / "long.wav").write_bytes(stating(by_libsndfile("WAV", rate=8000), size))
    os.truncate(data / "long.wav", 44 + size)
    test = write_lines(data / "test.json", [{"audio_filepath": "long.wav", "text": "x"}])
    settings = [f"root={root}", f"corpus.train={write_corpus(data / 'm.json')}"]
    result = subprocess.run(
        [sys.executable, "-m", "asrflow", "merge", *settings, f"corpus.test={test}"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    (row,) = read_rows(root / "manifests/default/test_manifest_merged.json")
    assert soundfile.info(row.audio_filepath).duration == row.duration == 36_000
    assert notes_in(replace(row, duration=6).load_audio()) == NOTES


def test_audio_that_changes_after_the_merge_is_not_trained_on_in_part(data, verdict):
    write_clip(data / "a.wav", 2)
    row = verdict("a.wav")
    halve(data / "a.wav")
    with pytest.raises(UserError, match=r"a\.wav could be read when .* cut short"):
        row.load_audio()


def test_conversion_is_refused_before_it_fills_the_disk(data, root, merge, monkeypatch):
    write_clip(data / "a.wav", seconds=10, rate=8000)
    manifest = write_lines(data / "m.json", [{"audio_filepath": "a.wav", "text": "x"}])
    usage = namedtuple("usage", "free")(100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match=r"need about \d+kB .* has 100kB free"):
        merge(manifest)
    assert not list(root.rglob("*.flac"))


def test_headers_tell_apart_clips_that_are_mostly_silence(data, merge):
    rows = []
    for name in ("a.wav", "b.wav"):
        soundfile.write(data / name, np.pad(noise(name, 0.5)[:, 0], (8000, 144_000)), 16_000)
        rows.append({"audio_filepath": name, "text": "x"})
    assert len(merge(write_lines(data / "m.json", rows), check="header").rows()) == 2
