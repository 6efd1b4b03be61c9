import json
import shutil
import sys
from itertools import cycle, islice

import av
import numpy as np
import pytest
import soundfile
import soxr

from asrflow.base.files import read_json_lines
from asrflow.corpus.audio.stream import Recording
from asrflow.scoring.errors import count_errors, count_row
from asrflow.text import written
from benchmarks.measure import measure
from tests.support.scoring import join_clips, make_models_misspell, rows_of, write_manifest


@pytest.fixture
def transcribe(cli, trained):
    def run(*arguments):
        return cli("transcribe", f"root={trained.root}", "--from", trained.train.key, *arguments)

    return run


def test_one_line_a_file_as_stock_nemo_gives_it(transcribe, trained):
    from asrflow.acoustic.model.model import AcousticModel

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
        stream.thread_count = 1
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


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("calls.csv", "audio;Channel;text\ncall.wav;1;{1}\ncall.wav;0;{0}\n"),
        (
            "calls.json",
            '{{"audio_filepath": "call.wav", "channel_selector": 1, "text": "{1}"}}\n'
            '{{"audio_filepath": "call.wav", "channel_selector": [0], "text": "{0}"}}\n',
        ),
    ],
    ids=["table", "manifest"],
)
def test_each_row_has_its_own_channel_and_score_tells_them_apart(
    cli, transcribe, trained, tmp_path, name, content
):
    rows = rows_of(trained, "test", 2)
    sides = [row.load_audio() for row in rows]
    length = max(map(len, sides))
    call = np.stack([np.pad(side, (0, length - len(side))) for side in sides], axis=1)
    soundfile.write(tmp_path / "call.wav", call, 16_000)
    for channel in (0, 1):
        soundfile.write(tmp_path / f"side{channel}.wav", call[:, channel], 16_000)
    alone = transcribe(tmp_path / "side0.wav", tmp_path / "side1.wav").out.splitlines()
    assert alone[0] != alone[1]
    listing, written = tmp_path / name, tmp_path / "out.json"
    listing.write_text(content.format(*alone), encoding="utf-8")

    result = transcribe(listing, "--names", "--manifest", written)
    assert result.out.splitlines() == [f"{tmp_path}/call.wav#{n}\t{alone[n]}" for n in (1, 0)]
    assert [record["channel_selector"] for record in read_json_lines(written)] == [1, 0]
    (tmp_path / "names.txt").write_text(result.out, encoding="utf-8")
    for hypotheses in (written, tmp_path / "names.txt"):
        scores = cli("score", listing, hypotheses, "--json").json
        assert (scores["rows"], scores["errors"]) == (2, 0)


def test_a_folder_includes_raw_telephone_files(transcribe, trained, tmp_path):
    audio = soxr.resample(rows_of(trained, "test", 1)[0].load_audio(), 16_000, 8000)
    for name, subtype in (("a.ulaw", "ULAW"), ("b.ALAW", "ALAW"), ("c.sln", "PCM_16")):
        soundfile.write(tmp_path / name, audio, 8000, subtype, format="RAW")
    files = transcribe(tmp_path, "--json").json["files"]
    assert [file["duration"] for file in files] == pytest.approx([len(audio) / 8000] * 3, abs=1e-3)


def test_the_users_files_are_refused_before_the_work_unless_forced(transcribe, trained, tmp_path):
    audio = shutil.copy(rows_of(trained, "test", 1)[0].audio_filepath, tmp_path / "a.flac")
    subtitles, manifest = tmp_path / "srt" / "a.srt", tmp_path / "out.json"
    command = (audio, "--srt", subtitles.parent, "--manifest", manifest)
    manifest.write_text('{"mine": 1}')
    refused = transcribe(*command)
    assert (refused.status, refused.out, manifest.read_text()) == (2, "", '{"mine": 1}')
    assert not subtitles.exists()

    assert transcribe(*command, "--force").status == 0
    assert "pred_text" in manifest.read_text()
    assert transcribe(*command).status == 0

    subtitles.write_text("corrected")
    refused = transcribe(*command)
    assert (refused.status, refused.out, subtitles.read_text()) == (2, "", "corrected")
    assert all(part in refused.err for part in (str(subtitles), "--force"))


def test_a_long_recording_keeps_its_clips_words_and_times(transcribe, trained, tmp_path):
    rows = rows_of(trained, "dev", 6)
    starts = join_clips(tmp_path / "long.wav", rows, 0.7)
    paths = (tmp_path / "long.wav", *(row.audio_filepath for row in rows))
    files = transcribe(*paths, "decoding.chunk_seconds=10", "--json").json
    whole, *clips = files["files"]
    assert whole["duration"] == pytest.approx(starts[-1] + rows[-1].duration + 0.7, abs=0.001)
    assert [word["word"] for word in whole["words"]] == whole["text"].split()
    assert all(0 < word["confidence"] <= 1 for word in whole["words"])
    times = [time for word in whole["words"] for time in (word["start"], word["end"])]
    assert times == sorted(times)
    for start, clip in zip(starts, clips, strict=True):
        words = [w for w in whole["words"] if start - 0.3 <= w["start"] < start + clip["duration"]]
        assert count_row(clip["text"], " ".join(word["word"] for word in words)).cer < 0.25


@pytest.mark.slow
def test_written_form_keeps_the_times_and_needs_grammars(cli, trained, monkeypatch):
    row = rows_of(trained, "test", 1)[0]
    first, second, *rest = row.text.split()
    monkeypatch.setattr(written, "installed_version", lambda: "1")
    monkeypatch.setattr(
        written.WrittenForm, "convert", lambda _, text: text.replace(f"{first} {second}", "21")
    )
    command = ("transcribe", f"root={trained.root}", row.audio_filepath)
    [spoken], [file] = (cli(*command, "--json", *o).json["files"] for o in ([], ["--written-form"]))
    assert file["text"].split() == [word["word"] for word in file["words"]] == ["21", *rest]
    assert (file["words"][0]["end"], file["words"][1:]) == (
        spoken["words"][1]["end"],
        spoken["words"][2:],
    )
    assert "no grammars for fi" in cli(*command, "--language", "fi").err


def test_the_language_model_is_used_on_request(cli, trained, trained_copy, tmp_path, monkeypatch):
    make_models_misspell(monkeypatch)
    rows = rows_of(trained, "test", 3)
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
