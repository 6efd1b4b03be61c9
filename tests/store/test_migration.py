"""What commit a702798 stored, and the functions that make it today's."""

import re
import shutil

import pytest

from asrflow.api import UserError, Workspace
from asrflow.base import migrate
from asrflow.base.files import read_json
from asrflow.base.settings import dotted_items
from asrflow.config.compose import compose_config
from asrflow.config.schema import typed_config
from asrflow.slurm import in_job
from asrflow.slurm.record import Submission
from asrflow.store.artifact import job_key
from tests.conftest import REPOSITORY
from tests.support.small_corpus import SMALL_MODEL

FIXTURES = REPOSITORY / "tests" / "fixtures"
RECORDS = sorted(FIXTURES.glob("format_1*/workspace/artifacts/*/*/artifact.json"))
of_a702798 = pytest.mark.parametrize("unfinished", ["format_1_a702798"], indirect=True)


@pytest.fixture
def old(unfinished, no_tools):
    return Workspace(unfinished)


@pytest.fixture
def first_config():
    [file] = FIXTURES.glob("format_1/workspace/artifacts/train/*/artifact.json")
    return read_json(file)["config"]


def test_every_stored_record_has_todays_settings_and_keeps_its_key():
    todays = dict(dotted_items(compose_config().settings())).keys()
    assert len(RECORDS) > 20
    for file in RECORDS:
        record = migrate.record(stored := read_json(file))
        assert stored == read_json(file)
        assert (stored["format_version"], record["format_version"]) == (1, 2)
        assert dict(dotted_items(typed_config(record["config"]).settings())).keys() == todays
        keyed = (record[part] for part in ("stage", "stage_version", "settings", "content"))
        assert job_key(*keyed) == file.parent.name
        assert migrate.record(record) == record


def test_settings_whose_meaning_moved(first_config):
    first_config["lm"]["text"] = ["/books.txt"]
    first_config["export"]["word_arpa"] = "/words.arpa"
    first_config["export"]["flashlight"]["beam_size"] = 7
    first_config["augment"]["gain_db"] = [6, -10]
    config = typed_config(migrate.config(first_config))
    assert (config.lm.pool, str(config.lm.arpa)) == (True, "/words.arpa")
    assert [*config.export.flashlight.model_dump().values()] == ["auto", "auto", 7]
    assert config.augment.gain_db == (-10, 6)


def test_no_other_file_knows_of_an_earlier_release():
    mention = re.compile(r"format[ _]1\b|(earlier|first) release|0e10ee6|a702798", re.I)
    files = (REPOSITORY / "workflows").rglob("*.py")
    assert [file.name for file in files if mention.search(file.read_text())] == ["migrate.py"]


@of_a702798
def test_every_artifact_is_listed_shown_and_sound(cli, old):
    def run(*words):
        return cli(*words, f"root={old.root}")

    assert run("verify", "--json").json["damaged"] == {}
    listed = run("list", "--json").json["artifacts"]
    stages = {"merge", "tokenizer", "train", "evaluate", "lm", "align", "label", "export"}
    assert {artifact["stage"] for artifact in listed} == stages
    for artifact in old.artifacts():
        assert run("show", artifact.label).status == 0
    assert old.get("train/first").label in run("show", "train/tuned").out
    assert run("diff", "train/first", "train/tuned").status == 0
    assert run("report", "train/tuned").status == 0


@of_a702798
def test_the_same_command_reuses_the_model(old):
    data = old.root.parent / "data"
    corpus = [f"corpus.{split}={data / split}.json" for split in ("train", "dev", "test")]
    steps = old.plan(*corpus, *SMALL_MODEL, "model.preprocessor.features=16", exact=True)
    keys = {step.stage: step.key for step in steps}
    for stage in ("tokenizer", "train"):
        assert keys[stage] == old.get(f"{stage}/first").key


@of_a702798
def test_the_stopped_run_resumes_and_the_models_transcribe(old):
    [folder] = old.root.glob("runs/[!.]*")
    train = old.resume(run="stopped")["train"]
    assert (train.key, train.metrics["resumed_from_step"]) == (folder.name, 4)
    assert train.record["format_version"] == 2
    clip = old.root.parent / "data" / "clips" / "dev0.ogg"
    for model in ("first", "tuned", "stopped"):
        assert len(old.transcribe(clip, model=model)["files"]) == 1
    assert old.verify()["damaged"] == {}


@of_a702798
def test_its_aligned_rows_can_be_merged(old):
    dev = f"corpus.dev={old.root.parent / 'data' / 'dev.json'}"
    merge = old.stage("merge", "corpus.train={ref:align/first}", dev)["merge"]
    assert merge.metrics["train"]["rows"] == 1


def test_its_aligned_rows_are_tied_to_their_audio(tmp_path):
    fixture, workspace = FIXTURES / "format_1_a702798", Workspace(tmp_path / "workspace")
    data = shutil.copytree(fixture / "data", tmp_path / "data")
    [rows] = fixture.glob("workspace/artifacts/align/*/manifest.json")
    sets = (f"corpus.train={{path:{rows},audio_root:{data}}}", f"corpus.dev={data}/dev.json")
    assert workspace.merge(*sets)["merge"].metrics["train"]["rows"] == 1
    shutil.copy(data / "clips" / "train1.ogg", data / "clips" / "train0.ogg")
    with pytest.raises(UserError, match="no longer fit their audio"):
        workspace.merge(*sets)


@pytest.mark.slow
@of_a702798
def test_its_models_export_with_its_lm_and_continue(old):
    for model in ("first", "tuned"):
        assert (old.export(model=model)["export"].path / "onnx" / "model.onnx").is_file()
    continued = old.train("continue_from=tuned", "trainer.accelerator=cpu")["train"]
    assert continued.metrics["steps_before"] == 4


@pytest.mark.slow
@of_a702798
def test_its_queued_jobs_still_run(old, monkeypatch):
    [submission] = Submission.all_in(old.root)
    monkeypatch.setenv("SLURM_JOB_ID", submission.jobs().train)
    for part in ("prepare", "train"):
        assert not in_job.main(part, str(submission.folder)), submission.outcome()
    assert old.get("queued").settings["seed"] == 1
