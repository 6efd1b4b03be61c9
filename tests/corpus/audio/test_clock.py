"""The sound of a video is that of its default track, at the times of its picture."""

import hashlib
import io

import av
import numpy as np
import pytest
from av.stream import Disposition

from asrflow.corpus.audio.check import check_file
from asrflow.corpus.audio.stream import Recording
from asrflow.io.audio.pipe import ArrivingAudio
from tests.support.audio_files import NOTES, melody, notes_in
from tests.support.corpora import write_lines

KINDS = {
    "a.mkv": ("matroska", "libopus", "mpeg4"),
    "a.mp4": ("mp4", "aac", "mpeg4"),
    "a.ts": ("mpegts", "aac", "mpeg2video"),
    "a.vob": ("vob", "mp2", "mpeg2video"),
    "a.flv": ("flv", "aac", "flv"),
}


def video(name, start=0, lost=(0, 0), tracks=(NOTES,), default=0, rate=48_000):
    """The sound begins at `start`, and lacks its packets between the two times of `lost`."""
    format, codec, picture_codec = KINDS[name]
    with av.open(file := io.BytesIO(), "w", format) as container:
        picture = container.add_stream(picture_codec, 25, width=16, height=16)
        sounds = [container.add_stream(codec, rate, layout="mono") for _ in tracks]
        for stream in (picture, *sounds):
            stream.thread_count = 1
        sounds[default].disposition = Disposition.default
        packets = []
        for stream, notes in zip(sounds, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(melody(rate, notes)[None], "fltp", "mono")
            frame.sample_rate, frame.pts = rate, start * rate
            coded = stream.encode(frame) + stream.encode(None)
            packets += [p for p in coded if not lost[0] <= p.pts * p.time_base < lost[1]]
        still = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), "yuv420p")
        for still.pts in range(25 * (start + len(tracks[0]))):
            packets += picture.encode(still)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()


def heard(path):
    """From the file; and from a pipe, which must give the same."""
    samples = np.concatenate(list(Recording(str(path)).blocks()))
    if path.suffix != ".mp4":
        arriving = ArrivingAudio(io.BytesIO(path.read_bytes()), None)
        piped = np.concatenate([samples[:0], *arriving.blocks(lambda: False)])
        assert arriving.fault is None
        np.testing.assert_allclose(piped, samples, atol=1e-4)
    return notes_in(samples)


@pytest.mark.parametrize("name", KINDS)
def test_silence_stands_for_a_late_start_and_for_lost_packets(name, tmp_path):
    (path := tmp_path / name).write_bytes(video(name, start=8, lost=(10, 12)))
    assert heard(path) == (*[0] * 8, *NOTES[:2], 0, 0, *NOTES[4:])


def test_subtitles_cut_a_capture_by_its_clock(data, merge):
    (data / "a.ts").write_bytes(video("a.ts", start=2, lost=(3, 5)))
    write_lines(data / "a.srt", ["1", "00:00:06,000 --> 00:00:08,000", "words"])
    assert [notes_in(row.load_audio()) for row in merge(data).rows()] == [NOTES[4:]]


def test_a_capture_goes_on_after_damage_and_after_its_clock_starts_again(tmp_path):
    whole = video("a.ts")
    third = len(whole) // 188 // 12 * 188
    (path := tmp_path / "a.ts").write_bytes(whole[: 4 * third] + whole[6 * third :] + whole)
    found = heard(path)
    assert (found[0], found[4:]) == (NOTES[0], (*NOTES[4:], *NOTES))


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_the_default_track_is_heard(name, tmp_path):
    (path := tmp_path / name).write_bytes(video(name, tracks=(NOTES[:1], NOTES[1:2]), default=1))
    assert heard(path) == NOTES[1:2]


@pytest.mark.parametrize(
    ("how", "is_new"),
    [({}, False), ({"start": 1}, True), ({"tracks": (NOTES[:1],) * 2, "default": 1}, True)],
)
def test_only_audio_that_is_not_the_first_track_end_to_end_has_another_id(how, is_new, tmp_path):
    """Converted clips are found by that id, and a workspace may hold them under the file's own."""
    (path := tmp_path / "a.mkv").write_bytes(content := video("a.mkv", **how))
    own = hashlib.sha256(content).digest()[:16]
    assert (check_file(str(path), decode=True).digest != own) == is_new
