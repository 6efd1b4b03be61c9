import json
import shutil

import pytest

from asrflow.base.settings import Choice
from asrflow.config import recipe
from asrflow.store.artifact import Artifact
from asrflow.store.integrity import describe_files
from tests.support.small_corpus import SmallCorpus
from tests.support.toy_store import rewrite_record


@pytest.fixture
def reproduce(cli, small_workspace):
    def run(*words):
        result = cli("reproduce", f"root={small_workspace.root}", "--json", *words)
        return result.status, json.loads(result.out or "null") or result.err

    return run


def test_the_weights_are_identical_whatever_conf_and_the_recipe_say_today(
    reproduce, small_workspace, cli, monkeypatch, tmp_path
):
    root = small_workspace.root
    cli("init", root)
    (root / "conf" / "workspace.yaml").write_text("seed: 9\ntrainer: {threads: 2}\n")
    monkeypatch.chdir(root)
    monkeypatch.setattr(
        recipe, "choose_warmup", lambda _: Choice("model.optim.sched.warmup_steps", 3, "")
    )
    train = small_workspace.made["train"]
    rewrite_record(train.path, config=_with_threads(train.record["config"], "auto"))
    before = sorted(root.glob("artifacts/[!.]*/*"))

    status, result = reproduce("--scratch", tmp_path)
    assert (status, result["files"], result["changed_sources"]) == (0, {"model.nemo": None}, [])
    assert sorted(root.glob("artifacts/[!.]*/*")) == before
    assert Artifact.open(tmp_path / "artifacts" / train.label).metrics["threads"] == 1


def _with_threads(config, threads):
    return config | {"trainer": config["trainer"] | {"threads": threads}}


@pytest.mark.slow
def test_other_weights_are_a_mismatch(reproduce, small_workspace, cli):
    other = cli("train", *small_workspace.words, "seed=1", "name=other", "--json").json["train"]
    train = small_workspace.made["train"]
    shutil.copy(f"{other['path']}/model.nemo", train.path)
    files = describe_files(train.path)["files"]
    del files["artifact.json"]
    rewrite_record(train.path, files=files)
    status, result = reproduce("default")
    assert status == 1
    assert "tensors differ" in result["files"]["model.nemo"]
    assert not list(small_workspace.root.glob("cache/reproduce-*"))


@pytest.mark.parametrize("stage", ["merge", "tokenizer", "evaluate"])
def test_the_other_stages_are_reproduced(reproduce, stage):
    status, result = reproduce(f"{stage}/latest")
    assert (status, result["stage"]) == (0, stage)
    assert len(result["files"]) >= 2


def test_a_changed_source_is_named_and_nothing_is_trained(reproduce, small_workspace):
    corpus = small_workspace.corpus
    corpus.replace_audio("train2.wav")
    status, result = reproduce()
    assert (status, result["files"], result["obstacles"]) == (1, {}, ["train set changed"])
    assert result["changed_sources"] == [
        f"{corpus.manifest('train')} (train) changed",
        f"audio changed: {corpus.folder}/clips/train2.wav",
    ]


def test_a_change_that_does_not_matter_is_named_too(reproduce, small_workspace):
    small_workspace.corpus.edit_transcript("test")
    status, result = reproduce("tokenizer/latest")
    assert status == 0
    assert f"{small_workspace.corpus.manifest('test')} (test) changed" in result["changed_sources"]


def test_a_moved_corpus_is_found_once_it_has_been_merged(reproduce, small_workspace, cli, tmp_path):
    moved = SmallCorpus(small_workspace.corpus.folder.rename(tmp_path / "moved"))
    status, result = reproduce("tokenizer/latest")
    assert status == 1
    assert f"{small_workspace.corpus.manifest('dev')} is gone" in result["changed_sources"]
    assert cli("merge", f"root={small_workspace.root}", *moved.overrides).status == 0
    assert reproduce("tokenizer/latest")[0] == 0


def test_a_language_model_with_its_own_dev_set_is_reproduced(reproduce, small_workspace, cli):
    dev = f"corpus.dev={small_workspace.corpus.manifest('test')}"
    assert cli("lm", f"root={small_workspace.root}", dev).status == 0
    assert reproduce("lm/latest")[0] == 0
    assert reproduce("merge/latest")[0] == 0


def test_the_workspace_is_no_scratch_place(reproduce, small_workspace):
    assert reproduce("--scratch", small_workspace.root)[0] == 2


@pytest.mark.slow
def test_an_export_a_fine_tuned_model_and_a_foreign_files_scores_are_reproduced(
    reproduce, small_workspace, cli, tmp_path
):
    root = f"root={small_workspace.root}"
    assert cli("export", root, "export.streaming_seconds=3", "export.check_rows=5").status == 0
    status, result = reproduce("export/latest")
    assert status == 0, result
    assert "onnx/model.onnx" in result["files"]

    foreign = shutil.copy(small_workspace.made["train"].path / "model.nemo", tmp_path / "a.nemo")
    test = f"corpus.test={small_workspace.corpus.manifest('dev')}"
    assert cli("evaluate", "--from", foreign, root, test).status == 0
    assert reproduce("evaluate/latest")[0] == 0

    assert cli("train", *small_workspace.words, "init_from=latest").status == 0
    assert reproduce("latest")[0] == 0
