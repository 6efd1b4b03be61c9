import pytest

from asrflow.api import UserError, Workspace
from tests.support.small_corpus import SMALL_MODEL


def test_python_and_the_command_line_share_every_artifact(cli, small_workspace):
    stages = cli("train", *small_workspace.words, "--json").json
    assert {stage: (each["key"], each["reused"]) for stage, each in stages.items()} == {
        stage: (artifact.key, True) for stage, artifact in small_workspace.made.items()
    }


def test_looking_around(small_workspace):
    workspace, made = Workspace(small_workspace.root), small_workspace.made
    overrides = [*small_workspace.corpus.overrides, *SMALL_MODEL]
    assert workspace.get() == made["train"]
    assert workspace.artifacts("tokenizer") == [made["tokenizer"]]
    assert workspace.config("seed=4").seed == 4
    assert [step.action for step in workspace.plan(*overrides, "seed=4")][1:3] == ["reuse", "build"]
    assert workspace.evaluate(model=made["train"])["evaluate"] == made["evaluate"]
    rows = workspace.sweep(*overrides, "batch.workers=0,1")
    assert [row["train_key"] for row in rows] == [made["train"].key] * 2


def test_bad_input_raises_the_commands_own_message(tmp_path):
    with pytest.raises(UserError, match=r"Did you mean tokenizer\.vocab_size"):
        Workspace(tmp_path / "ä, ${b}").tokenizer("tokenizer.vocabsize=40")


def test_any_folder_can_be_the_workspace(tmp_path, small_workspace):
    root = tmp_path / "it's ä, ${b}"
    assert root in Workspace(root).merge(*small_workspace.corpus.overrides)["merge"].path.parents
