import shutil

import pytest

from asrflow.lineage import plan as planning
from asrflow.store.store import Store
from tests.support.small_corpus import SmallCorpus


@pytest.fixture
def plan(cli, small_workspace):
    def run(*words):
        before = sorted((small_workspace.root / "artifacts").glob("[!.]*/*"))
        steps = cli("plan", *small_workspace.words, *words, "--json").json
        assert sorted((small_workspace.root / "artifacts").glob("[!.]*/*")) == before
        return steps

    return run


def actions(steps):
    return " ".join(step["action"] for step in steps.values())


def test_in_a_new_workspace_all_is_built(cli, tmp_path):
    words = [f"root={tmp_path / 'new'}", *SmallCorpus.write(tmp_path).overrides, "--json"]
    steps = cli("plan", "--for", "run", *words).json
    assert list(steps) == ["merge", "tokenizer", "train", "lm", "evaluate", "export"]
    assert {step["action"] for step in steps.values()} == {"build"}
    exact = cli("plan", "--exact", *words).json
    assert "trainer.max_steps" in [choice["key"] for choice in exact["train"]["choices"]]
    assert not (tmp_path / "new" / "artifacts").exists()


def test_touching_files_and_changing_how_it_runs_rebuilds_nothing(plan, small_workspace):
    for path in small_workspace.corpus.folder.rglob("*"):
        path.touch()
    steps = plan("trainer.devices=2", "batch.workers=3", "name=other")
    assert actions(steps) == "reuse reuse reuse reuse"
    assert set(Store(small_workspace.root).names()) == {"default"}


def test_a_setting_is_given_with_its_old_and_new_value(plan):
    steps = plan("trainer.max_steps=200", "seed=5")
    assert actions(steps) == "reuse reuse build build"
    assert {"trainer.max_steps: 4 -> 200", "seed: 0 -> 5"} < set(steps["train"]["reasons"])
    assert any(
        reason.startswith("model.optim.sched.warmup_steps") and reason.endswith("(auto)")
        for reason in steps["train"]["reasons"]
    )
    assert steps["evaluate"]["reasons"] == ["the model is new"]


def test_an_edited_test_set_is_named_and_costs_no_training(plan, small_workspace, cli):
    corpus = small_workspace.corpus
    corpus.edit_transcript("test")
    steps = plan()
    assert actions(steps) == "build reuse reuse build"
    assert steps["merge"]["reasons"] == [
        f"{corpus.manifest('test')} (test) changed",
        f"transcript changed: {corpus.folder}/clips/test0.wav",
    ]
    assert (
        cli("merge", *small_workspace.words, "--json").json["merge"]["key"] == steps["merge"]["key"]
    )
    assert f"{corpus.manifest('test')} (test) changed" in plan()["evaluate"]["reasons"]


def test_a_replaced_audio_file_is_named(plan, small_workspace):
    small_workspace.corpus.replace_audio("train3.wav")
    steps = plan()
    assert actions(steps) == "build reuse build build"
    assert (
        f"audio changed: {small_workspace.corpus.folder}/clips/train3.wav"
        in steps["merge"]["reasons"]
    )
    assert steps["train"]["reasons"] == ["train set changed"]


def test_a_moved_corpus_costs_a_merge_alone(plan, small_workspace, tmp_path):
    moved = SmallCorpus(shutil.copytree(small_workspace.corpus.folder, tmp_path / "moved"))
    assert actions(plan(*moved.overrides)) == "build reuse reuse reuse"


def test_a_large_corpus_is_rehearsed_only_on_request(plan, small_workspace, monkeypatch):
    monkeypatch.setattr(planning, "MOST_ROWS_REHEARSED", 5)
    small_workspace.corpus.edit_transcript("test")
    assert actions(plan()) == "build maybe maybe maybe"
    assert actions(plan("seed=1")) == "build maybe build build"
    assert actions(plan("--exact")) == "build reuse reuse build"


def test_an_unfinished_run_is_shown_as_resumed(plan, small_workspace):
    folder = small_workspace.root / "runs" / plan("trainer.max_steps=8")["train"]["key"]
    folder.mkdir(parents=True)
    (folder / "step-00000002.ckpt").touch()
    assert plan("trainer.max_steps=8")["train"]["action"] == "resume"


def test_a_command_that_starts_from_a_model_is_planned_from_it(cli, small_workspace):
    steps = cli("plan", "--for", "export", f"root={small_workspace.root}", "--json").json
    assert {stage: step["action"] for stage, step in steps.items()} == {
        "evaluate": "reuse",
        "lm": "build",
        "export": "build",
    }


def test_shards_do_not_hide_that_the_model_is_reused(plan):
    assert plan("shard.enabled=true")["train"]["action"] == "reuse"


@pytest.mark.parametrize("flags", [[], ["--exact"]])
def test_a_new_corpus_gets_the_table_of_auto_beside_another_model(cli, small_workspace, flags):
    other = f"corpus.train={small_workspace.corpus.manifest('test')}"
    printed = cli(
        "plan", *flags, f"root={small_workspace.root}", other, small_workspace.corpus.overrides[1]
    ).out
    assert "Compared with" in printed
    table = printed.partition("\nauto ")[2]
    assert {"tokenizer.vocab_size", "model.optim.lr", "trainer.max_steps"} <= set(table.split())
