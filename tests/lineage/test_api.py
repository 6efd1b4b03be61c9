import json

import pytest

from asrflow.api import UserError, Workspace
from asrflow.cli.main import commands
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


def test_every_command_has_a_method():
    methods = {name.replace("-", "_").replace("list", "artifacts") for name in commands()}
    assert methods <= set(vars(Workspace))


def test_a_method_returns_what_its_command_prints(cli, small_workspace, tmp_path):
    workspace, corpus = Workspace(small_workspace.root), small_workspace.corpus
    clip, scored = corpus.folder / "clips" / "dev0.wav", small_workspace.made["evaluate"].path
    for command, *words in (
        ("show", "default"),
        ("diff", "default", "tokenizer/latest"),
        ("verify", "default"),
        ("reproduce", "tokenizer/latest"),
        ("gc",),
        ("status",),
        ("transcribe", clip),
        ("text", corpus.manifest("dev")),
        ("score", scored / "dev.jsonl", scored / "dev.jsonl"),
    ):
        printed = cli(command, *words, f"root={workspace.root}", "--json").json
        assert json.loads(json.dumps(getattr(workspace, command)(*words))) == printed, command
    assert "Makefile" in Workspace(tmp_path).init()["written"]


def test_a_report_replaces_only_its_own_file(small_workspace, tmp_path):
    workspace, page = Workspace(small_workspace.root), tmp_path / "notes.html"
    page.write_text("mine")
    with pytest.raises(UserError, match="--force"):
        workspace.report(output=page)
    assert page.read_text() == "mine"
    assert workspace.report("default", page, force=True)["path"] == str(page)
    assert "<audio" in page.read_text()


def test_the_summary_and_the_report_say_what_limits_the_model(cli, small_workspace):
    result = cli("train", *small_workspace.words, "--json")
    [limit] = result.json["train"]["limits"]
    assert limit["kind"] in ("all_blanks", "underfitted")  # it had four steps
    assert f"\n    {limit['commands'][0]}\n" in result.err
    assert Workspace(small_workspace.root).report()["limits"] == [limit]
