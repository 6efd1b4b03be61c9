"""`teacher=`: its targets, a student that learns from them, and what is said of both."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from asrflow.acoustic.training.data.targets import INDEX_FILE, STATES_FILE, TargetReader
from asrflow.base.files import read_json_lines
from asrflow.io.rows import merged_manifest, read_rows
from tests.support.models.demo import MODEL
from tests.support.small_corpus import SMALL_MODEL
from tests.support.training import are_identical, before_each_step, signal_during

TEACHER = f"teacher={MODEL}"


@pytest.fixture
def words(few_clips, tmp_path):
    return f"root={tmp_path}", *few_clips.overrides


def test_targets_follow_a_rows_speed_and_delay(tmp_path):
    """Each frame of the second row holds its own time, in tens of milliseconds."""
    np.array([99] * 3 + [*range(0, 120, 8)], np.int8).tofile(tmp_path / STATES_FILE)
    scales = np.ones(1, np.float32)
    np.savez(tmp_path / INDEX_FILE, starts=[0, 3, 18], scales=scales, frame_seconds=0.08)
    times = TargetReader(tmp_path).at(1, frames=30, hop=640, speed=1.1, delay=320)[:, 0]
    assert times == pytest.approx(((np.arange(30) * 4 - 2) * 1.1).clip(0, 112), abs=1e-3)


@pytest.mark.slow
def test_targets_are_the_teachers_states_and_a_stopped_pass_goes_on(cli, words, monkeypatch):
    from asrflow.acoustic import teaching
    from asrflow.acoustic.model.model import AcousticModel

    monkeypatch.setattr(teaching, "_PART_SECONDS", 10)
    save, saved = teaching._save, []

    def save_until_full(tensors, path):
        saved.append(path.name)
        if len(saved) == 3:
            raise KeyboardInterrupt
        save(tensors, path)

    with mock.patch.object(teaching, "_save", save_until_full):
        assert cli("targets", *words, TEACHER, "distillation.layer=2").status
        made = cli("targets", *words, TEACHER, "distillation.layer=2", "--json").json
    assert saved[:4] == ["projection.pt", "0.pt", "1.pt", "1.pt"]
    assert saved.count("0.pt") == 1

    model, states = AcousticModel.restore(MODEL), []
    model.layers[1].register_forward_hook(lambda *call: states.append(call[2][0].numpy()))
    for row in read_rows(merged_manifest(Path(made["merge"]["path"]), "train")):
        model.encoded([row.load_audio()])
    reader = TargetReader(Path(made["targets"]["path"]))
    targets = np.vstack([reader.at(n, len(each), 640, 1, 0) for n, each in enumerate(states)])
    centred = np.vstack(states) - np.vstack(states).mean(0)
    restored = targets @ np.linalg.lstsq(targets, centred, rcond=None)[0]
    assert np.square(restored - centred).mean() < 0.01 * np.square(centred).mean()


@pytest.mark.slow
def test_a_student_learns_the_states_and_is_an_ordinary_model(cli, words, tmp_path, no_tools):
    from nemo.collections.asr.models import ASRModel

    from asrflow.acoustic.model.weights import weights_in

    teacher, losses = shutil.copy(MODEL, tmp_path / "big.nemo"), []
    student = *SMALL_MODEL, f"teacher={teacher}", "trainer.max_steps=30", "augment.distortion=1"
    plan = cli("plan", "--exact", *words, *student, "--json").json
    assert 0 < plan["targets"]["needs"]["disk_bytes"] < 200_000

    def look(learner, batch):
        first = (losses[0][0] if losses else batch).micro_batches[0]
        losses.append((batch, learner.objective(first)["teacher"].item()))

    with before_each_step(look), signal_during(20):
        assert "the same command resumes" in cli("train", *words, *student).err
    assert losses[-1][1] < 0.9 * losses[0][1]
    summary = cli("resume", words[0]).out
    assert f"teacher, {teacher}" in summary
    made = cli("train", *words, *student, "--json").json
    assert made["train"]["key"] == plan["train"]["key"]
    scores, rows = made["evaluate"]["metrics"], Path(made["evaluate"]["path"], "dev.jsonl")
    assert scores["dev"]["teacher"]["wer"] < 0.1 < scores["dev"]["wer"]
    assert all(row["teacher_text"] for row in read_json_lines(rows))
    model = ASRModel.restore_from(file := Path(made["train"]["path"], "model.nemo"))
    assert scores["student"]["weights"] == sum(each.numel() for each in model.parameters())

    unbroken = cli("train", *words, *student, f"root={tmp_path / 'other'}", "--json").json
    assert are_identical(weights_in(Path(unbroken["train"]["path"], file.name)), weights_in(file))
    assert f"{teacher}  teacher" in cli("show", words[0]).out
    export = cli("export", words[0], "export.int8=false", "--json").json["export"]
    assert "| teacher | big.nemo |" in Path(export["path"], "README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("student", [[], ["experiment=streaming"]])
def test_a_transducer_teaches_at_another_frame_rate(cli, words, parent_file, student):
    words = *words, *SMALL_MODEL, *student, f"teacher={parent_file('tdt')}", "score_parent=false"
    first, second = (cli("train", *words, f"seed={n}", "--json").json for n in (0, 1))
    assert (first["targets"]["reused"], second["targets"]["reused"]) == (False, True)
    assert first["train"]["key"] != second["train"]["key"]


@pytest.mark.slow
def test_the_rows_that_a_teacher_was_trained_on_are_scored_apart(cli, words, few_clips):
    cli("train", *words, *SMALL_MODEL, "name=big")
    swapped = {"train": "test", "test": "train"}
    student = *(f"corpus.{a}={few_clips.manifest(b)}" for a, b in swapped.items()), "teacher=latest"
    made = cli("train", *words, *SMALL_MODEL, *student, "--json").json
    assert made["evaluate"]["metrics"]["test"]["rows_trained_on"] == 12
    further = cli("train", words[0], "continue_from=latest", "--json").json
    assert further["targets"]["key"] == made["targets"]["key"]
    for stage in ("targets", "train"):
        assert cli("reproduce", f"{stage}/{made[stage]['key']}", words[0]).status == 0


@pytest.mark.parametrize(
    ("given", "said"),
    [([], "Give teacher=MODEL"), ([TEACHER, "distillation.layer=9"], "has 4 layers")],
)
def test_a_teacher_that_cannot_serve_is_refused(cli, words, given, said):
    assert said in cli("targets", *words, *given).err
