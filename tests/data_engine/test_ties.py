"""Rows and cached results belong to the audio that they were made from."""

import json
import os
import shutil

import pytest
import soundfile

from asrflow.api import UserError, Workspace
from asrflow.base.files import read_json_lines
from asrflow.data_engine import label
from asrflow.store.artifact import Artifact
from tests.support.models.levels import installed, tones
from tests.support.toy_store import rewrite_record


@pytest.fixture
def levels_model(tmp_path):
    with installed(tmp_path) as path:
        yield path


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def raw(tmp_path):
    (folder := tmp_path / "raw").mkdir()
    tones(folder / "a.wav", 0.1, 0.2)
    tones(folder / "b.wav", 0.3, 0.4)
    return folder


@pytest.fixture(params=["with digests", "with only its key"])
def labelled(request, workspace, raw, levels_model):
    artifact = workspace.label(raw, model=str(levels_model))["label"]
    if request.param == "with only its key":
        (artifact.path / "audio.json").unlink()
        files = {
            name: file for name, file in artifact.record["files"].items() if name != "audio.json"
        }
        rewrite_record(artifact.path, files=files)
    return Artifact.open(artifact.path)


def merged(workspace, source):
    sets = (f"corpus.train={source}", "corpus.min_chars_per_second=null")
    metrics = workspace.merge(*sets)["merge"].metrics
    return metrics["train"]["rows"] + metrics["dev"]["rows"]


def texts(artifact):
    return [row["text"] for row in read_json_lines(artifact.path / "manifest.json")]


@pytest.mark.parametrize("levels", [(0.2, 0.3, 0.4), (0.4, 0.3)], ids=["longer", "as long"])
def test_rows_of_changed_audio_are_refused(
    labelled, workspace, raw, levels, levels_model, tmp_path
):
    assert merged(workspace, "{ref:label/latest}") == 4
    tones(raw / "b.wav", *levels)
    (link := tmp_path / "rows.json").symlink_to(manifest := labelled.path / "manifest.json")
    refusal = f"{labelled.label} no longer fit their audio: {raw}/b.wav [^(]*asrflow label"
    for source in ("{ref:label/latest}", manifest, link):
        with pytest.raises(UserError, match=refusal):
            merged(workspace, source)
    with pytest.raises(UserError, match=refusal):
        merged(Workspace(tmp_path / "other"), manifest)
    with pytest.raises(UserError, match=refusal):
        workspace.label("label/latest", model=str(levels_model))
    [fault] = workspace.verify()["damaged"][labelled.label]
    assert fault.startswith(f"{raw}/b.wav ")


def test_equal_audio_may_be_touched_joined_by_more_and_moved(labelled, workspace, raw, tmp_path):
    soundfile.write(raw / "a.wav", *soundfile.read(raw / "a.wav", dtype="int16"))
    os.utime(raw / "b.wav")
    tones(raw / "0.wav", 0.1)
    assert merged(workspace, "{ref:label/latest}") == 4
    assert workspace.verify()["damaged"] == {}

    moved = shutil.copytree(raw, tmp_path / "moved")
    shutil.rmtree(raw)
    source = f"{{ref:label/latest,audio_root:{moved}}}"
    assert merged(workspace, source) == 4
    assert workspace.verify()["damaged"][labelled.label] == [
        f"{raw}/{n}.wav is missing" for n in "ab"
    ]
    tones(moved / "a.wav", 0.2, 0.1)
    with pytest.raises(UserError, match=f"{moved}/a.wav"):
        merged(workspace, source)


def test_rows_name_a_merges_copy_once_its_original_has_changed(workspace, raw, levels_model):
    def write(name, level):
        samples = soundfile.read(tones(raw / "tone.wav", level))[0]
        soundfile.write(raw / name, samples.repeat(2), 32_000)
        return json.dumps({"audio_filepath": name, "text": f"some words in {name}"})

    (raw / "train.json").write_text(f"{write('kept.wav', 0.1)}\n{write('changed.wav', 0.2)}")
    (raw / "dev.json").write_text(write("dev.wav", 0.3))
    merge = workspace.merge(*(f"corpus.{s}={raw}/{s}.json" for s in ("train", "dev")))["merge"]
    write("kept.wav", 0.1), write("changed.wav", 0.4)
    made = workspace.label(merge.label, "label.min_duration=0", model=str(levels_model))["label"]
    kept, changed = (row["audio_filepath"] for row in read_json_lines(made.path / "manifest.json"))
    assert kept == f"{raw}/kept.wav"
    assert changed.startswith(str(workspace.root))
    assert workspace.verify()["damaged"] == {}


def before_labelling(monkeypatch, act):
    """`act` is given the name of each task's first file."""
    work = label.Labeller.__call__

    def acting(self, inputs, advance):
        act(os.path.basename(inputs[0].recording.path))
        return work(self, inputs, advance)

    monkeypatch.setattr(label.Labeller, "__call__", acting)


def test_a_file_that_is_replaced_meanwhile_leaves_no_result(
    workspace, raw, levels_model, tmp_path, monkeypatch
):
    first = shutil.copy(raw / "a.wav", tmp_path / "first.wav")
    with monkeypatch.context() as patch:
        before_labelling(patch, lambda _: shutil.copy(raw / "b.wav", raw / "a.wav"))
        with pytest.raises(UserError, match=r"a\.wav was changed or removed while the command ran"):
            workspace.label(raw, model=str(levels_model))
    before_labelling(monkeypatch, lambda _: os.utime(first))
    assert texts(workspace.label(first, model=str(levels_model))["label"]) == ["whisper", "murmur"]


def test_a_model_that_is_replaced_meanwhile_leaves_no_result(
    workspace, raw, levels_model, monkeypatch
):
    def devices_of(_):
        levels_model.write_text("other words than these ones")
        return ["cpu"]

    monkeypatch.setattr("asrflow.pipeline.making_rows.devices_of", devices_of)
    with pytest.raises(UserError, match=r"model\.words was changed while the command ran"):
        workspace.label(raw, model=str(levels_model))


def test_a_stopped_command_goes_on_to_the_same_rows(
    workspace, raw, levels_model, monkeypatch, capfd
):
    shutil.copy(raw / "a.wav", raw / "twin.wav")
    words = (raw, "decoding.batch_seconds=1")

    def stop(name):
        if name == "b.wav":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        before_labelling(patch, stop)
        with pytest.raises(KeyboardInterrupt):
            workspace.label(*words, model=str(levels_model))
    made = workspace.label(*words, model=str(levels_model))["label"]
    assert "2 of 3 recordings are done already" in capfd.readouterr().err
    assert workspace.reproduce(made)["matches"]
