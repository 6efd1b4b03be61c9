"""The length of a file is what decodes, in a merge and in a transcription alike."""

import gc
import os
import struct
from functools import partial

import numpy as np
import psutil
import pytest
import soundfile

from asrflow.corpus.audio.check import check_file
from asrflow.corpus.audio.facts import State
from asrflow.corpus.audio.stream import Recording, UnreadableAudioError
from asrflow.corpus.readers.listing import find_recordings
from asrflow.io.audio import ffmpeg
from tests.support.audio_files import (
    NOTES,
    Pipe,
    by_ffmpeg,
    by_libsndfile,
    id3_tag,
    melody,
    mp3_of_varying_rate,
    notes_in,
    stating,
)
from tests.support.corpora import merge_in, write_corpus, write_lines

wav = partial(by_libsndfile, "WAV")
raw = partial(by_libsndfile, "RAW")
mp3 = partial(by_ffmpeg, "mp3", "libmp3lame")


def ape_tag(picture):
    item = struct.pack("<II", len(picture), 2) + b"Cover Art (Front)\0" + picture
    return item + b"APETAGEX" + struct.pack("<IIII8x", 2000, len(item) + 32, 1, 0)


def joined(first, second=None):
    return first(notes=NOTES[:3]) + (second or first)(notes=NOTES[3:])


SOUND = {
    "vbr.mp3": mp3_of_varying_rate,
    "vbr with a cover.mp3": lambda: id3_tag(70_000) + mp3_of_varying_rate() + b"TAG" + bytes(125),
    "cbr.mp3": lambda: mp3(write_xing="0", id3v2_version="0"),
    "cbr with tags.MP3": lambda: mp3(write_xing="0") + b"TAG" + bytes(125),
    "xing.mp3": mp3,
    "joined.mp3": lambda: joined(mp3),
    "joined with covers.mp3": lambda: joined(
        lambda notes: (
            id3_tag(40_000)[:110] + np.random.RandomState(0).bytes(39_900) + mp3(notes=notes)
        )
    ),
    "piped.rf64": lambda: by_ffmpeg("wav", "pcm_s16le", file=Pipe(), rf64="always"),
    "joined with no tags.mp3": lambda: joined(partial(by_libsndfile, "MP3")),
    "joined at two rates.mp3": lambda: joined(mp3, partial(mp3, 44_100)),
    "chained.ogg": lambda: joined(partial(by_libsndfile, "OGG")),
    "chained.opus": lambda: joined(partial(by_ffmpeg, "ogg", "libopus", 48_000)),
    "chained at two rates.ogg": lambda: joined(
        partial(by_libsndfile, "OGG"), partial(by_libsndfile, "OGG", rate=8000)
    ),
    "flac inside.oga": lambda: by_ffmpeg("ogg", "flac"),
    "piped.flac": lambda: by_ffmpeg("flac", "flac", file=Pipe()),
    "joined.flac": lambda: joined(partial(by_libsndfile, "FLAC", rate=8000)),
    "joined.wav": lambda: joined(wav),
    "stale header.wav": lambda: stating(wav(), 32_000),
    "stale header, floats.wav": lambda: stating(wav("FLOAT", 8000), 32_000),
    "size 0.wav": lambda: stating(wav(), 0),
    "size unknown.wav": lambda: stating(wav(), 0xFFFFFFFF),
    "piped ulaw.wav": lambda: by_ffmpeg("wav", "pcm_mulaw", 8000, file=Pipe()),
    "tag after.wav": lambda: wav() + b"id3 " + struct.pack("<I", 40_000) + b"picture!" * 5000,
    "bare tag after.wav": lambda: wav() + id3_tag(40_000),
    "padded.WAV": lambda: wav() + bytes(40_000),
    "mp3 inside.wav": lambda: by_ffmpeg("wav", "libmp3lame"),
    "gsm.wav": lambda: wav("GSM610", 8000),
    "g722.wav": lambda: by_ffmpeg("wav", "g722"),
    "g721.wav": lambda: wav("G721_32", 8000),
    "ima.wav": lambda: wav("IMA_ADPCM", 8000),
    "ms.wav": lambda: by_ffmpeg("wav", "adpcm_ms"),
    "really mp3.wav": mp3,
    "really m4a.mp3": lambda: by_ffmpeg("ipod", "aac"),
    "zeros first.mp3": lambda: bytes(300) + mp3(id3v2_version="0"),
    "picture after.mp3": lambda: mp3() + ape_tag(np.random.RandomState(0).bytes(60_000)),
    "a.g722": lambda: by_ffmpeg("g722", "g722"),
    "a.ulaw": lambda: raw("ULAW", 8000),
    "a.UL": lambda: raw("ULAW", 8000),
    "a.alaw": lambda: raw("ALAW", 8000),
    "a.al": lambda: raw("ALAW", 8000),
    "a.sln": lambda: raw("PCM_16", 8000),
    "a.sln16": lambda: raw("PCM_16"),
    "a.gsm": lambda: raw("GSM610", 8000),
    "a.vox": lambda: raw("VOX_ADPCM", 8000),
    "really wav.ulaw": wav,
    "a.sph": lambda: by_libsndfile("NIST", "ULAW", 8000),
    "a.w64": lambda: by_libsndfile("W64"),
    "a.M4A": lambda: by_ffmpeg("ipod", "aac"),
    "tagged.aac": lambda: id3_tag(5000) + by_ffmpeg("adts", "aac"),
    "browser.webm": lambda: by_ffmpeg("webm", "libopus", 48_000, file=Pipe()),
    "video.mp4": lambda: by_ffmpeg("mp4", "aac", video=9),
    "video.mkv": lambda: by_ffmpeg("matroska", "flac", video=9),
    "video.avi": lambda: by_ffmpeg("avi", "libmp3lame", video=9),
    "a.wv": lambda: by_ffmpeg("wv", "wavpack"),
}


CUT_SHORT = {
    "xing.mp3": mp3,
    "xing after a cover.mp3": lambda: id3_tag(6000) + mp3(id3v2_version="0"),
    "chained.ogg": lambda: joined(partial(by_libsndfile, "OGG")),
    "piped.flac": SOUND["piped.flac"],
    "joined.flac": SOUND["joined.flac"],
    **{name: SOUND[name] for name in ("mp3 inside.wav", "gsm.wav", "g722.wav", "ima.wav")},
    **{name: SOUND[name] for name in ("a.sph", "a.w64", "a.wv", "video.mkv")},
    "a.rf64": lambda: by_libsndfile("RF64"),
    "a.au": lambda: by_libsndfile("AU"),
    "a.webm": lambda: by_ffmpeg("webm", "libopus", 48_000),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for name, make in SOUND.items():
        (folder / name).write_bytes(make())
    return folder


@pytest.fixture(scope="module", params=["full", "header"])
def merged(request, folder, tmp_path_factory):
    """By file: all of it, and then its fifth second."""
    scratch = tmp_path_factory.mktemp("merged")
    rows = [
        {"audio_filepath": str(folder / name), "text": "x", "name": name} | span
        for name in SOUND
        for span in ({}, {"offset": 4, "duration": 1})
    ]
    rows = merge_in(
        scratch,
        train=write_corpus(scratch / "train.json", 1),
        dev=write_lines(scratch / "dev.json", rows),
        check=request.param,
        max_bad_fraction=1,
        workers=1,
    ).rows("dev")
    return {name: [row for row in rows if row.fields["name"] == name] for name in SOUND}


@pytest.mark.parametrize("name", SOUND)
def test_all_of_a_file_is_merged(name, merged):
    whole, segment = merged[name]
    assert 6 <= whole.duration < (6.25 if "mp3" in name.lower() else 6.12)
    assert notes_in(whole.load_audio()) == NOTES
    assert (segment.duration, notes_in(segment.load_audio())) == (1, NOTES[4:5])


@pytest.mark.parametrize("merged", ["full"], indirect=True)
def test_a_folder_is_transcribed_from_the_samples_that_a_merge_makes(folder, merged, capsys):
    recordings = [listed.recording for listed in find_recordings([folder], folder)]
    assert [recording.path for recording in recordings] == [str(folder / n) for n in sorted(SOUND)]
    for name, recording in zip(sorted(SOUND), recordings, strict=True):
        for row, part in zip(
            merged[name], (recording, Recording(recording.path, 4, 1)), strict=True
        ):
            samples = np.concatenate(list(part.blocks()))
            gain = max(np.abs(samples).max(), 1)
            np.testing.assert_allclose(samples / gain, row.load_audio(), atol=1e-4, err_msg=name)
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("name", CUT_SHORT)
def test_a_file_that_is_truly_cut_short_is_caught(name, tmp_path, capsys):
    content = CUT_SHORT[name]()
    (path := tmp_path / name).write_bytes(content[: len(content) * 4 // 5])
    assert check_file(str(path), decode=True).state == State.CUT_SHORT
    try:
        list(Recording(str(path)).blocks())
        said = capsys.readouterr().err
    except UnreadableAudioError as error:
        said = str(error)
    assert "is cut short" in said


def test_a_phone_recording_cut_short_is_caught_wherever_its_index_lies(tmp_path):
    for content, state in (
        (
            by_ffmpeg("ipod", "aac", file=str(tmp_path / "a.m4a"), movflags="faststart"),
            State.CUT_SHORT,
        ),
        (by_ffmpeg("ipod", "aac"), State.NOT_AUDIO),
    ):
        (tmp_path / "a.m4a").write_bytes(content[: len(content) // 2])
        assert check_file(str(tmp_path / "a.m4a"), decode=True).state == state


@pytest.mark.parametrize("decode", [True, False])
def test_another_format_with_a_stale_header_is_rejected_for_that(decode, tmp_path):
    short, long = (by_libsndfile("AIFF", notes=notes) for notes in (NOTES[:1], NOTES))
    (tmp_path / "a.aiff").write_bytes(short + long[len(short) :])
    assert check_file(str(tmp_path / "a.aiff"), decode).state == State.STALE_HEADER


def test_gsm_in_wav_has_no_block_of_noise_at_its_end(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav("GSM610", 8000, NOTES[:3]))  # An odd number of blocks.
    assert check_file(str(tmp_path / "a.wav"), decode=True).frames == 24_000


def test_the_pauses_in_amr_keep_their_length(tmp_path):
    speech, comfort_noise, nothing = b"\x3c" + bytes(range(31)), b"\x44" + bytes(5), b"\x7c"
    frames = [speech] * 50 + [comfort_noise] + [nothing] * 49 + [speech] * 50
    (tmp_path / "a.amr").write_bytes(b"#!AMR\n" + b"".join(frames))
    assert check_file(str(tmp_path / "a.amr"), True)[:3] == (State.NEEDS_CONVERSION, 24_000, 8000)


def test_a_flac_from_a_pipe_is_the_same_audio_as_its_wav(tmp_path):
    (tmp_path / "a.flac").write_bytes(by_ffmpeg("flac", "flac", file=Pipe()))
    (tmp_path / "a.wav").write_bytes(by_ffmpeg("wav", "pcm_s16le"))
    flac, plain = (check_file(str(tmp_path / name), True) for name in ("a.flac", "a.wav"))
    assert flac.digest == plain.digest


def test_what_is_not_audio_is_not_taken_for_it(tmp_path):
    (tmp_path / "sound.wav").write_bytes(wav())
    rng = np.random.RandomState(0)
    for number, content in enumerate(
        [
            b"ffconcat version 1.0\nfile sound.wav\n",
            b"#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:6,\nsound.wav\n",
            raw("PCM_16"),
            *(rng.bytes(20_000) for _ in range(5)),
        ]
    ):
        for suffix in ("m4a", "raw", "wav"):
            (path := tmp_path / f"{number}.{suffix}").write_bytes(content)
            assert check_file(str(path), decode=True).state == State.NOT_AUDIO, path.name


def test_no_file_is_left_open(folder):
    (folder.parent / "page.html").write_text("<html>404</html>" * 50)
    paths = [str(folder / name) for name in ("a.M4A", "a.gsm", "chained.ogg", "../page.html")]
    counts = []
    for _ in range(3):
        for path in paths:
            check_file(path, decode=True)
        counts.append(len(os.listdir("/dev/fd")))
    assert counts[2] <= counts[0]


def test_decoding_leaves_no_thread_that_a_forked_worker_would_wait_for(folder):
    gc.collect()
    before = psutil.Process().num_threads()
    for name in ("a.M4A", "a.wv", "piped.flac"):
        list(Recording(str(folder / name), 0, 1).blocks())
        assert psutil.Process().num_threads() <= before


@pytest.mark.parametrize("codec", ["pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_f64le", "alac"])
def test_every_kind_of_sample_has_the_same_scale(codec, tmp_path):
    (tmp_path / "a.mka").write_bytes(by_ffmpeg("matroska", codec, notes=NOTES[:1]))
    samples = np.concatenate(list(Recording(str(tmp_path / "a.mka")).blocks()))
    assert np.allclose(samples, melody(16_000, NOTES[:1]), atol=0.01)


def test_overlapping_segments_of_a_file_that_cannot_seek_decode_it_once(data, merge, monkeypatch):
    (data / "a.m4a").write_bytes(by_ffmpeg("ipod", "aac", 48_000, NOTES * 15))
    decode, passes = ffmpeg.FfmpegAudio._decode, []
    monkeypatch.setattr(ffmpeg.FfmpegAudio, "_decode", lambda it: passes.append(1) or decode(it))
    offsets = np.random.RandomState(0).permutation(np.arange(0, 88, 2)).tolist()
    rows = [{"audio_filepath": "a.m4a", "offset": o, "duration": 3, "text": "x"} for o in offsets]
    merged = merge(write_lines(data / "m.json", rows), workers=1)
    assert [notes_in(row.load_audio())[0] for row in merged.rows()] == [
        NOTES[offset % 6] for offset in offsets
    ]
    assert len(passes) <= 4  # For the file's length and level, and the segments' levels and clips.


@pytest.mark.parametrize(("format", "subtype"), [("MP3", None), ("OGG", "OPUS"), ("OGG", None)])
def test_reading_in_blocks_gives_the_samples_of_one_read(format, subtype, tmp_path):
    soundfile.write(
        path := tmp_path / "a", melody(16_000, NOTES * 2), 16_000, subtype, format=format
    )
    with soundfile.SoundFile(path) as sound:
        at_once = sound.read(sound.frames, "float32")
    assert np.array_equal(np.concatenate(list(Recording(str(path)).blocks())), at_once)
