"""Channels, mixes that cancel, silence, and rows with no speech."""

import numpy as np
import pytest
import soundfile

from asrflow.corpus.audio.check import check_file
from asrflow.corpus.audio.facts import MIX
from asrflow.corpus.audio.stream import Recording, UnreadableAudioError
from asrflow.io.rows import merged_manifest
from tests.support.audio_files import notes_in, tone
from tests.support.corpora import clip_row, run_in, write_corpus, write_lines

LEVELS = pytest.mark.parametrize("check", ["full", "header"])
SILENT = "silence under a transcript"


def hiss(level, seconds=2, seed=0):
    return np.random.RandomState(seed).normal(0, level, seconds * 16_000)


def syllables(level):
    """Two seconds of bursts with pauses between them, as speech has."""
    return hiss(level, seed=1) * (np.arange(32_000) % 6400 < 3200)


def write(path, *channels, subtype=None):
    soundfile.write(path, np.stack(channels, axis=1), 16_000, subtype)
    return str(path)


@pytest.mark.parametrize(
    ("samples", "is_silent"),
    [
        (np.zeros(32_000), True),
        (np.zeros(100), True),
        (np.full(32_000, 0.2), True),
        (hiss(0.00003), True),
        (hiss(0.002), True),
        (hiss(0.002) + 0.1, True),
        (tone(16_000, 2, 50) / 100, True),
        (np.concatenate([np.zeros(1000), hiss(0.004)]), True),
        (hiss(0.05), False),
        (syllables(0.0005), False),
        (syllables(0.003) + hiss(0.0005), False),
        (np.concatenate([hiss(0.002, 20), tone(16_000, 0.2)]), False),
    ],
    ids=range(12),
)
def test_silence_is_quiet_and_steady(samples, is_silent, tmp_path):
    for name in ("a.wav", "a.flac", "a.aiff"):
        assert check_file(write(tmp_path / name, samples), decode=True).is_silent == is_silent


@pytest.mark.parametrize(
    ("channels", "lone"),
    [
        ((hiss(0.1), -hiss(0.1)), 0),
        ((hiss(0.1) + 0.3, 0.3 - 0.8 * hiss(0.1) + hiss(0.01, seed=1)), 0),
        ((hiss(0), hiss(0.1), -hiss(0.1)), 1),
        ((hiss(0.1), hiss(0.1)), MIX),
        ((hiss(0.1), hiss(0)), MIX),
        ((hiss(0), hiss(0)), MIX),
        ([hiss(0.1, seed=seed) for seed in range(8)], MIX),
    ],
    ids=range(7),
)
def test_only_channels_that_cancel_are_not_mixed(channels, lone, tmp_path):
    assert check_file(write(tmp_path / "a.wav", *channels), decode=True).lone_channel == lone


@LEVELS
def test_a_mix_that_cancels_gives_one_channel_and_is_counted(check, data, merge, capsys):
    left = tone(16_000, 2)
    rows = [
        {"audio_filepath": write(data / "a.wav", left, -left), "text": "x"},
        {"audio_filepath": "a.wav", "text": "x", "offset": 1},
        {"audio_filepath": "a.wav", "text": "x", "channel_selector": 1},
    ]
    merged = merge(write_lines(data / "m.json", rows), check=check)
    for row, expected in zip(merged.rows(), (left, left[16_000:], -left), strict=True):
        assert np.allclose(row.load_audio(), expected, atol=1e-4)
    assert merged.metrics["cancelled_mixes"] == 2
    assert "cancel when mixed: 2." in capsys.readouterr().err

    for _ in range(2):
        transcribed = np.concatenate(list(Recording(str(data / "a.wav")).blocks()))
    assert np.allclose(transcribed, left, atol=1e-4)
    assert capsys.readouterr().err.count("channels that cancel") == 1


@LEVELS
def test_each_row_has_the_channel_that_it_names(check, data, merge):
    path = write(data / "call.wav", tone(16_000, hertz=300), tone(16_000, hertz=500))
    table = write_lines(data / "m.csv", ["audio,channel,text", "call.wav,0,x", "call.wav,1,x"])
    rows = merge(table, check=check).rows()
    assert [notes_in(row.load_audio()) for row in rows] == [(300,), (500,)]
    assert [row.fields["original_channel"] for row in rows] == [0, 1]
    assert notes_in(np.concatenate(list(Recording(path, channel=1).blocks()))) == (500,)
    with pytest.raises(UnreadableAudioError, match="no channel 2"):
        list(Recording(path, channel=2).blocks())


@LEVELS
def test_silence_under_a_transcript_is_rejected(check, data, merge):
    speech, quiet = syllables(0.1), hiss(0.002)
    everywhere = [
        {"audio_filepath": write(data / "zeros.wav", 0 * quiet)},
        {"audio_filepath": write(data / "zeros.flac", np.zeros(160_000))},
        {"audio_filepath": "zeros.wav", "offset": 1},
        {"audio_filepath": write(data / "quiet.mp3", quiet)},
        {"audio_filepath": write(data / "call.wav", speech, quiet), "channel_selector": 1},
        {"audio_filepath": write(data / "talk.ogg", np.append(speech, quiet)), "offset": 2.5},
    ]
    by_decoding = [
        {"audio_filepath": write(data / "quiet.flac", quiet)},
        {"audio_filepath": write(data / "talk.wav", np.append(speech, quiet)), "offset": 2},
    ]
    sound = [
        {"audio_filepath": "call.wav"},
        {"audio_filepath": "call.wav", "channel_selector": 0},
        *({"audio_filepath": name, "offset": 1} for name in ("talk.wav", "talk.ogg")),
    ]
    rows = [row | {"text": "x"} for row in everywhere + by_decoding + sound]
    merged = merge(write_lines(data / "m.json", rows), check=check)
    caught = len(everywhere) + len(by_decoding) * (check == "full")
    assert merged.reasons == [(line + 1, SILENT) for line in range(caught)]


@pytest.mark.parametrize("split", ["dev", "test"])
def test_rows_with_no_speech_and_no_text_are_valid_only_outside_training(
    split, data, merge, capsys
):
    rows = [
        {"audio_filepath": write(data / "quiet.flac", hiss(0.002)), "text": ""},
        clip_row(data, "music.wav", " "),
        {"audio_filepath": "quiet.flac", "text": "words"},
        clip_row(data, "unlabelled.wav", None),
    ]
    train = write_lines(data / "t.json", [clip_row(data, "a.wav"), clip_row(data, "b.wav", "")])
    merged = merge(train, **{split: write_lines(data / "m.json", rows)})
    assert merged.texts(split) == ["", ""]
    assert merged.reasons == [(3, SILENT), (4, "no transcript"), (2, "no transcript")]
    assert (merged.metrics[split]["empty_rows"], merged.metrics[split]["words"]) == (2, 0)
    assert f"Rows of {split} with no text" in capsys.readouterr().err


def test_the_tokenizer_and_the_lm_bear_held_out_rows_with_no_text(data, root):
    silent = write_lines(data / "silent.json", [clip_row(data, "music.wav", "")])
    run = run_in(root, train=write_corpus(data / "m.json", 12), dev=silent, test=silent)
    assert (run.need("lm").path / "tokens.arpa").exists()
    assert merged_manifest(run.need("merge").path, "dev").read_text().count('"text":""') == 1
