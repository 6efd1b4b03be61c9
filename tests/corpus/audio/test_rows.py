"""What happens to each kind of audio file, and to durations that do not match it."""

import os
import shutil
from collections import namedtuple

import av
import numpy as np
import pytest
import soundfile

from asrflow.base.errors import UserError
from tests.support.audio_files import tone
from tests.support.corpora import clip_row, noise, write_clip, write_lines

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
    for times in ({"offset": -1}, {"offset": "soon"}, {"offset": 1, "duration": 0}):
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


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.webm", "libopus")])
def test_segments_of_phone_and_browser_recordings_are_converted(name, codec, data, merge):
    pitches = [300, 600, 900]
    samples = np.concatenate([tone(48_000, hertz=hertz) for hertz in pitches])
    with av.open(data / name, "w") as container:
        stream = container.add_stream(codec, 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts = 48_000, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    rows = [{"audio_filepath": name, "offset": i, "duration": 1, "text": "x"} for i in (1, 2, 0)]
    merged = merge(write_lines(data / "m.json", rows))
    heard = [np.abs(np.fft.rfft(row.load_audio(), 16_000)).argmax() for row in merged.rows()]
    assert heard == [600, 900, 300]


def test_conversion_is_refused_before_it_fills_the_disk(data, root, merge, monkeypatch):
    write_clip(data / "a.wav", seconds=10, rate=8000)
    manifest = write_lines(data / "m.json", [{"audio_filepath": "a.wav", "text": "x"}])
    usage = namedtuple("usage", "free")(100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match=r"need about 0\.2 MB .* has 0\.1 MB free"):
        merge(manifest)
    assert not list(root.rglob("*.flac"))


def test_headers_tell_apart_clips_that_are_mostly_silence(data, merge):
    rows = []
    for name in ("a.wav", "b.wav"):
        soundfile.write(data / name, np.pad(noise(name, 0.5)[:, 0], (8000, 144_000)), 16_000)
        rows.append({"audio_filepath": name, "text": "x"})
    assert len(merge(write_lines(data / "m.json", rows), check="header").rows()) == 2
