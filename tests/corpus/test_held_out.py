"""A test set cut from train, model-labelled rows, and held-out audio from a telephone."""

import pytest
import soundfile
import soxr

from asrflow.base.errors import UserError
from asrflow.corpus.audio import bandwidth
from asrflow.corpus.metrics import MergeMetrics
from asrflow.corpus.summary import print_summary
from asrflow.io.rows import SPLITS, merged_manifest
from tests.support.corpora import clip_row, merge_in, noise, write_clip, write_corpus, write_lines


def labelled(folder, rows, teacher="hf:whisper"):
    mark = {"model_labelled": True, "teacher": teacher}
    records = [clip_row(folder, f"l{i}.wav", "pseudo", **mark) for i in range(rows)]
    return write_lines(folder / "labelled.json", records)


def calls(folder):
    """At 16 kHz, so that only their content tells."""
    for name in "ab":
        upsampled = soxr.resample(noise(name, rate=8000), 8000, 16_000)
        soundfile.write(folder / f"{name}.wav", upsampled, 16_000)
    return write_lines(folder / "calls.csv", ["path,text", "a.wav,call", "b.wav,call"])


@pytest.mark.parametrize(("speakers", "by"), [(8, "speaker"), (None, "row")])
def test_a_test_set_is_cut_like_dev_and_leaves_dev_as_it_was(speakers, by, data, root):
    manifest = write_corpus(data / "m.json", 16, speakers)
    plain = merge_in(root, train=manifest, dev_fraction=0.125)
    assert "test_fraction" not in plain.artifact.record["settings"]["corpus"]
    merged = merge_in(root, train=manifest, dev_fraction=0.125, test_fraction=0.25)
    assert (merged.metrics["test_cut_by"], plain.metrics["test_cut_by"]) == (by, None)
    assert [merged.metrics[split]["rows"] for split in SPLITS] == [10, 2, 4]
    assert merged.texts("dev") == plain.texts("dev")
    assert sorted(merged.texts() + merged.texts("test")) == sorted(plain.texts())
    assert merged.metrics["test"]["shared_speakers"] == 0
    assert merged.metrics["sources"][0]["moved_to_test"] == 4


def test_model_labelled_rows_stay_marked_and_are_never_cut(data, root, capfd):
    own, pseudo = write_corpus(data / "own.json", 6), labelled(data, 20)
    sizes = {"dev_fraction": 0.3, "test_fraction": 0.3}
    alone, first = (merge_in(root, train=train, **sizes) for train in (own, [pseudo, own]))
    for split in ("dev", "test"):
        assert first.texts(split) == alone.texts(split) != []
    assert "Model-labelled rows of train: 20 of 22, by hf:whisper (20)." in capfd.readouterr().err

    second = merge_in(
        root, train=merged_manifest(first.artifact.path, "train"), **sizes | {"test_fraction": 0}
    )
    marks = [(r.fields.get("model_labelled"), r.fields.get("teacher")) for r in second.rows()]
    assert marks == [(True, "hf:whisper")] * 20 + [(None, None)]
    assert second.metrics["train"]["teachers"] == {"hf:whisper": 20}
    assert "warning: Model-labelled" not in capfd.readouterr().err


def test_a_corpus_of_only_model_labelled_rows_has_no_cut(data, root, capfd):
    assert merge_in(root, train=labelled(data, 3)).rows("dev") == []
    assert "warning: There is no dev set" in capfd.readouterr().err
    with pytest.raises(UserError, match="model-labelled rows are never taken"):
        merge_in(root, train=data / "labelled.json", test_fraction=0.1)


def test_model_labelled_rows_in_a_test_set_get_a_warning(data, merge, capfd):
    write_clip(data / "a.wav")
    write_clip(data / "b.wav")
    table = ["path,text,model_labelled,teacher", "a.wav,a,TRUE,first", "b.wav,b,False,"]
    merge(write_corpus(data / "m.json", 1), test=write_lines(data / "test.csv", table))
    assert "warning: Model-labelled rows of test: 1 of 2, by first (1)." in capfd.readouterr().err


def test_rows_that_are_too_long_point_to_align(data, merge, capfd):
    long = clip_row(data, "long.wav", seconds=3)
    with pytest.raises(UserError, match="`asrflow align` cuts long recordings"):
        merge(write_lines(data / "m.json", [long]), max_duration=2)
    merge(write_lines(data / "m.json", [long, clip_row(data, "a.wav")]), max_duration=2)
    assert "for their length: 1. `asrflow align` cuts" in capfd.readouterr().err


def test_a_narrow_band_test_set_gets_a_warning_unless_train_has_such_audio(data, merge, capfd):
    wide, narrow = write_corpus(data / "wide.json", 2), calls(data)
    merged = merge(wide, test=narrow)
    hertz = {source["name"]: source["bandwidth_hz"] for source in merged.metrics["sources"]}
    assert hertz == {"wide": 8000, "held": 8000, "calls": pytest.approx(3900, abs=150)}
    err = capfd.readouterr().err
    assert "warning: The test source calls is narrow-band (" in err
    assert err.count("narrow-band") == 1
    print_summary(MergeMetrics.of(merged.artifact), merged.artifact.path)
    assert "8.0 kHz" in capfd.readouterr().out

    write_clip(data / "line.wav", rate=8000)
    merge([wide, write_lines(data / "line.csv", ["path,text", "line.wav,a"])], test=narrow)
    assert "narrow-band" not in capfd.readouterr().err


def test_bandwidth_is_measured_on_a_bounded_sample(data, merge, monkeypatch):
    write_clip(data / "a.wav", 10)
    rows = [
        {"audio_filepath": "a.wav", "text": "a", "offset": i / 20, "duration": 4}
        for i in range(100)
    ]
    heard = []
    monkeypatch.setattr(bandwidth, "bandwidth_of", lambda audio: heard.append(len(audio)))
    merge(write_lines(data / "m.json", rows))
    assert heard == [48_000] * 16 + [16_000]
