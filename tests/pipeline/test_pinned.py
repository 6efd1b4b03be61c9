"""`--from REF`."""

import shutil
from types import SimpleNamespace

import pytest

from asrflow.config.compose import compose_config
from asrflow.pipeline.run import Run
from asrflow.pipeline.work import Work
from asrflow.store.artifact import Job
from tests.support.scoring import rows_of, write_manifest


def pin(root, *overrides, ref="latest"):
    overrides = [f"root={root}", *overrides]
    return Work.of("evaluate", overrides, ref).new_run(compose_config(overrides))


@pytest.fixture
def own(trained, tmp_path):
    """A workspace whose model is on record as trained on manifests that a test may change."""
    manifests = {
        split: write_manifest(tmp_path / f"{split}.json", rows_of(trained, split, count))
        for split, count in (("train", 30), ("dev", 3), ("test", 3))
    }
    root = tmp_path / "workspace"
    corpus = [f"corpus.{split}={path}" for split, path in manifests.items()]
    settings = [f"tokenizer.dir={trained.tokenizer.path}", "name=own", "seed=7", "lm.word_order=2"]
    run = Run(compose_config([f"root={root}", *corpus, *settings]))

    def copy_model(folder):
        shutil.copy(trained.train.path / "model.nemo", folder)
        return trained.train.metrics

    inputs = {stage: run.need(stage) for stage in ("merge", "tokenizer")}
    train, _ = run.obtain(Job("train", 0, {}, {}, copy_model, inputs))
    run.give_name(train)
    return SimpleNamespace(root=root, store=run.store, key=train.key, path=train.path, **manifests)


def evaluate(cli, own, *arguments):
    return cli("evaluate", f"root={own.root}", *arguments, "--json")


def test_the_recorded_config_is_the_start_and_groups_can_be_chosen(own, tmp_path):
    moved = own.root.rename(tmp_path / "moved")
    config = pin(moved, "decoding=beam_lm", "decoding.beam_size=3", "lm.token_order=5").config
    assert (config.root, config.name, config.seed) == (moved, "own", 7)
    assert (config.lm.word_order, config.lm.token_order) == (2, 5)
    assert (config.decoding.strategy, config.decoding.beam_size) == ("beam_lm", 3)
    assert config.corpus.train[0].path == own.train


def test_cfg_job_prints_the_pinned_config(cli, own):
    assert evaluate(cli, own, "--cfg", "job").json["seed"] == 7


def test_what_would_need_training_is_refused(cli, own):
    overrides = ("trainer.max_steps=9", "model=conformer_ctc_small", "corpus.train=x", "seed=1")
    result = evaluate(cli, own, *overrides, "text.lower_case=false", "lm.word_order=2")
    assert result.status == 2
    assert "trainer.max_steps, model, corpus.train, seed, text.lower_case cannot" in result.err


@pytest.mark.parametrize("command", ["lm", "evaluate", "export"])
def test_with_no_model_nothing_is_trained(cli, tmp_path, command):
    result = cli(command, f"root={tmp_path}")
    assert result.status == 2
    assert "asrflow train" in result.err
    assert not (tmp_path / "artifacts").exists()


def test_every_kind_of_ref_finds_the_model(own):
    for ref in ("latest", "own", own.key, own.key[:8], str(own.path / "model.nemo")):
        assert pin(own.root, ref=ref).model.artifact.key == own.key


def test_nothing_is_built_again_even_with_the_training_sources_gone(cli, own):
    first = evaluate(cli, own).json
    folders = own.store.folders()
    assert [folder.parent.name for folder in folders] == ["evaluate", "merge", "tokenizer", "train"]
    own.train.unlink()
    own.dev.touch()
    again = evaluate(cli, own).json
    assert again["evaluate"] == first["evaluate"] | {"reused": True}
    own.test.unlink()
    without_test = evaluate(cli, own)
    assert without_test.json["evaluate"]["reused"]
    assert f"{own.test} is gone" in without_test.err
    assert own.store.folders() == folders
    assert cli("lm", f"root={own.root}", "--json").json["lm"]["metrics"]["sentences"] == 30


def test_an_edited_manifest_is_noticed_and_a_moved_one_costs_nothing(cli, own, trained, tmp_path):
    lm = cli("lm", f"root={own.root}", "--json").json["lm"]
    write_manifest(own.test, rows_of(trained, "test", 2), text="drei neue wörter")
    edited = evaluate(cli, own).json["evaluate"]
    assert edited["metrics"]["test"]["words"] == 6
    assert cli("lm", f"root={own.root}", "--json").json["lm"] == lm | {"reused": True}

    (tmp_path / "elsewhere").mkdir()
    moved = own.test.rename(tmp_path / "elsewhere" / own.test.name)
    assert evaluate(cli, own, f"corpus.test={moved}").json["evaluate"] == edited | {"reused": True}


def test_a_dev_set_that_was_not_named_stays_the_models(trained, trained_copy, tmp_path):
    test = write_manifest(tmp_path / "test.json", rows_of(trained, "test", 2))
    run = pin(trained_copy, f"corpus.test={test}", ref=trained.train.key)
    assert run.held_out("dev")["dev"].key == trained.train.record["inputs"]["merge"]["key"]
    assert run.held_out("test")["test"].metrics["test"]["rows"] == 2


def test_test_audio_that_was_trained_on_is_scored_apart(cli, own, trained, tmp_path):
    seen = rows_of(trained, "train", 1)[0]
    renamed = shutil.copy(seen.audio_filepath, tmp_path / "renamed.flac")
    leaky = write_manifest(tmp_path / "leaky.json", [seen], audio_filepath=str(renamed), text="x")
    result = evaluate(cli, own, f"corpus.test=[{own.test},{leaky}]")
    scores = result.json["evaluate"]["metrics"]["test"]
    assert (scores["rows"], scores["rows_trained_on"], scores["trained_on"]["words"]) == (3, 1, 1)
    assert scores["words"] == sum(len(row.text.split()) for row in rows_of(trained, "test", 3))
    assert "test, rows trained on" in result.err
    assert "trained on the audio of 1 of the 4 test rows" in result.err


def test_a_name_that_has_moved_on_is_not_taken_back(cli, own):
    (own.root / "artifacts" / ".names" / "own" / "train").write_text("0" * 16)
    cli("lm", f"root={own.root}", "--from", own.key)
    assert "lm" not in own.store.names()["own"]
    lm = cli("lm", f"root={own.root}", "--from", own.key, "name=kept", "--json").json["lm"]
    assert own.store.names()["kept"] == {"train": own.key, "lm": lm["key"]}


def test_a_model_file_is_scored_in_an_empty_workspace(cli, own, tmp_path):
    expected = evaluate(cli, own).json["evaluate"]["metrics"]["test"]
    model = shutil.copy(own.path / "model.nemo", tmp_path / "any.nemo")
    arguments = (
        "evaluate",
        f"root={tmp_path / 'empty'}",
        "--from",
        model,
        f"corpus.test={own.test}",
    )
    stages = cli(*arguments, "--json").json
    assert list(stages) == ["evaluate"]
    assert stages["evaluate"]["metrics"]["dev"] is None
    assert stages["evaluate"]["metrics"]["test"] == expected

    assert "no dev set" in cli(*arguments, "decoding=beam_lm").err
    fixed = ("decoding=beam_lm", "decoding.lm_weight=0.5", "decoding.insertion_bonus=1")
    assert "lm.text=" in cli(*arguments, *fixed).err
    with_lm = cli(*arguments, *fixed, f"lm.text={own.train}", "--json").json["evaluate"]
    assert with_lm["metrics"]["test"]["greedy"]["errors"] == expected["errors"]


@pytest.mark.parametrize(("content", "message"), [(None, "no such file"), (b"?", "cannot be read")])
def test_a_file_that_is_no_model(cli, own, tmp_path, content, message):
    if content:
        (tmp_path / "x.nemo").write_bytes(content)
    result = evaluate(cli, own, "--from", tmp_path / "x.nemo", f"corpus.test={own.test}")
    assert result.status == 2
    assert message in result.err


@pytest.mark.slow
def test_a_sweep_keeps_the_model_pinned(cli, own):
    result = cli("lm", "-m", f"root={own.root}", "lm.token_order=2,3")
    assert result.status == 0, result.err
    assert (len(own.store.folders("lm")), len(own.store.folders("train"))) == (2, 1)
