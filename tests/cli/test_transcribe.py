import json
import shutil
import sys
from itertools import cycle, islice

import av
import numpy as np
import pytest
import soundfile
import soxr

from asrflow.acoustic.model.model import AcousticModel
from asrflow.base.files import read_json_lines
from asrflow.corpus.audio.stream import Recording
from asrflow.scoring.errors import count_errors, count_row
from benchmarks.measure import measure
from tests.support.scoring import join_clips, make_models_misspell, rows_of, write_manifest


@pytest.fixture
def transcribe(cli, trained):
    def run(*arguments):
        return cli("transcribe", f"root={trained.root}", "--from", trained.train.key, *arguments)

    return run


def test_one_line_a_file_as_stock_nemo_gives_it(transcribe, trained):
    files = [row.audio_filepath for row in rows_of(trained, "test", 3)]
    stock = AcousticModel.restore(trained.train.path / "model.nemo").nemo.transcribe(
        files, verbose=False
    )
    result = transcribe(*files)
    assert (result.status, result.err) == (0, "")
    assert result.out.splitlines() == [hypothesis.text for hypothesis in stock]


def test_any_rate_channels_and_container_give_the_same_audio(trained, tmp_path):
    audio = rows_of(trained, "test", 1)[0].load_audio()
    faster = soxr.resample(np.tile(audio, 3), 16_000, 44_100)
    stereo = np.stack([0 * faster, faster], axis=1)
    soundfile.write(tmp_path / "a.wav", stereo, 44_100, "FLOAT")
    with av.open(str(tmp_path / "a.m4a"), "w") as container:
        stream = container.add_stream("alac", 44_100, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(stereo.T), "fltp", "stereo")
        frame.sample_rate = 44_100
        container.mux([*stream.encode(frame), *stream.encode(None)])
    for name in ("a.wav", "a.m4a"):
        whole, part = (
            np.concatenate(list(Recording(str(tmp_path / name), *span).blocks()))
            for span in ((), (1.0, 0.5))
        )
        assert len(whole) == pytest.approx(3 * len(audio), abs=1)
        assert np.abs(2 * whole[: len(audio)] - audio).mean() < 0.003
        assert len(part) == 8000
        np.testing.assert_allclose(part[200:-200], whole[16_200:23_800], atol=1e-3)


def test_bad_files_are_named_and_the_others_finish(transcribe, trained, tmp_path):
    good = rows_of(trained, "test", 1)[0].audio_filepath
    bad = [
        tmp_path / name for name in ("absent.wav", "text.wav", "empty.wav", "nan.wav", "cut.flac")
    ]
    bad[1].write_text("not audio")
    soundfile.write(bad[2], np.zeros(0), 16_000)
    soundfile.write(bad[3], np.full(1600, np.nan), 16_000, "FLOAT")
    soundfile.write(bad[4], soundfile.read(good)[0], 16_000)
    bad[4].write_bytes(bad[4].read_bytes()[:20_000])
    soundfile.write(tmp_path / "blip.wav", np.zeros(3), 8000)
    result = transcribe(*bad, tmp_path / "blip.wav", good)
    assert result.status == 2
    assert all(f"{path} cannot be transcribed" in result.err for path in bad)
    assert "5 of 7" in result.err
    lines = result.out.splitlines()
    assert (lines[:5], len(lines)) == ([""] * 5, 7)
    assert lines[6]


def test_a_folder_with_subtitles_for_files_of_one_name(transcribe, trained, tmp_path):
    for folder, row in zip(("a=ä", "b"), rows_of(trained, "test", 2), strict=True):
        (tmp_path / "in" / folder).mkdir(parents=True)
        shutil.copy(row.audio_filepath, tmp_path / "in" / folder / "talk.FLAC")
        (tmp_path / "in" / folder / "notes.txt").touch()
    result = transcribe(tmp_path / "in", "--names", "--srt", tmp_path / "out")
    names, texts = zip(*(line.split("\t") for line in result.out.splitlines()), strict=True)
    assert names == (f"{tmp_path}/in/a=ä/talk.FLAC", f"{tmp_path}/in/b/talk.FLAC")
    for name, text in zip(("talk.srt", "talk-2.srt"), texts, strict=True):
        subtitles = (tmp_path / "out" / name).read_text(encoding="utf-8")
        assert subtitles.startswith("1\n00:00:0")
        assert [word for word in subtitles.split() if word[0].isalpha()] == text.split()


def test_a_manifest_of_segments_with_no_text(transcribe, trained, tmp_path):
    rows = rows_of(trained, "test", 2)
    starts = join_clips(tmp_path / "both.wav", rows, 0.5)
    records = [
        {"audio_filepath": "both.wav", "offset": start, "duration": row.duration, "take": n}
        for n, (start, row) in enumerate(zip(starts, rows, strict=True))
    ]
    manifest, output = tmp_path / "in.json", tmp_path / "out.json"
    manifest.write_text("\n".join([*map(json.dumps, records), "{oops"]))
    result = transcribe(manifest, *(row.audio_filepath for row in rows), "--manifest", output)
    assert f"{manifest}, line 3" in result.err
    written = list(read_json_lines(output))
    assert [record.get("take") for record in written] == [0, 1, None, None]
    assert [r["pred_text"] for r in written[:2]] == [r["pred_text"] for r in written[2:]]
    assert "one of the inputs" in transcribe(manifest, "--manifest", manifest).err


def test_a_long_recording_keeps_its_clips_words_and_times(transcribe, trained, tmp_path):
    rows = rows_of(trained, "dev", 12)
    starts = join_clips(tmp_path / "long.wav", rows, 0.7)
    files = transcribe(tmp_path / "long.wav", *(r.audio_filepath for r in rows), "--json").json
    whole, *clips = files["files"]
    assert whole["duration"] == pytest.approx(starts[-1] + rows[-1].duration + 0.7, abs=0.001)
    assert [word["word"] for word in whole["words"]] == whole["text"].split()
    assert all(0 < word["confidence"] <= 1 for word in whole["words"])
    times = [time for word in whole["words"] for time in (word["start"], word["end"])]
    assert times == sorted(times)
    for start, clip in zip(starts, clips, strict=True):
        words = [w for w in whole["words"] if start - 0.3 <= w["start"] < start + clip["duration"]]
        assert count_row(clip["text"], " ".join(word["word"] for word in words)).cer < 0.25


def test_the_language_model_is_used_on_request(cli, trained, trained_copy, tmp_path, monkeypatch):
    make_models_misspell(monkeypatch)
    rows = rows_of(trained, "test", 6)
    arguments = ("transcribe", f"root={trained_copy}", write_manifest(tmp_path / "in.json", rows))
    tuning = ("decoding.lm_weight=[0.5,0.75]", "decoding.insertion_bonus=1", "decoding.beam_size=8")
    sets = (f"corpus.dev={tmp_path / 'in.json'}", f"corpus.test={tmp_path / 'in.json'}")
    greedy, with_lm = (
        count_errors([row.text for row in rows], cli(*arguments, *more).out.splitlines())
        for more in ((), ("decoding=beam_lm", *tuning, *sets))
    )
    assert with_lm.errors < greedy.errors


@pytest.mark.acceptance
@pytest.mark.parametrize("gap_seconds", [0, 0.5])
def test_an_hour_takes_under_2_gb_and_is_within_2_points_of_its_clips(
    cli, an4_trained, tmp_path, gap_seconds
):
    clips = rows_of(an4_trained, "test")
    model = (f"root={an4_trained.root}", "--from", an4_trained.train.key)
    scores = cli("evaluate", *model, "decoding=greedy", "--json").json["evaluate"]["metrics"]
    rounds = int(3600 // sum(row.duration + gap_seconds for row in clips)) + 1
    rows = list(islice(cycle(clips), rounds * len(clips)))
    join_clips(tmp_path / "hour.wav", rows, gap_seconds)
    run = measure([sys.executable, "-m", "asrflow", "transcribe", *model, tmp_path / "hour.wav"])
    wer = count_row(" ".join(row.text for row in rows), run.stdout).wer
    print(f"WER {wer:.4f}, clips {scores['test']['wer']:.4f}, {run.peak_mb:.0f} MB")
    assert run.peak_bytes < 2e9
    assert wer <= scores["test"]["wer"] + 0.02
