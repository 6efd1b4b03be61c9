"""The table of stages, and artifacts as a corpus's sources."""

import sys
from pathlib import Path

import pytest

from asrflow.api import UserError, Workspace
from asrflow.pipeline import graph, stages
from tests.support.small_corpus import SmallCorpus


@pytest.fixture
def new_stage(monkeypatch):
    """As if `new_stage/words.py` had been put into `pipeline/stages/`."""
    folder = str(Path(__file__).with_name("new_stage"))
    monkeypatch.setattr(stages, "__path__", [*stages.__path__, folder])
    graph.stages.cache_clear()
    yield
    graph.stages.cache_clear()
    del sys.modules[f"{stages.__name__}.words"]


@pytest.fixture
def corpus(tmp_path):
    return SmallCorpus.write(tmp_path / "data")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


def test_a_new_stage_is_one_file(new_stage, cli, capfd, corpus, workspace):
    root = f"root={workspace.root}"
    words = [root, *corpus.overrides, "lm.token_order=7"]
    steps = cli("plan", "--for", "words", *words, "--json").json
    assert {stage: step["action"] for stage, step in steps.items()} == {
        "merge": "build",
        "words": "build",
    }

    first = cli("words", *words)
    made = workspace.stage("words", *words[1:])["words"]
    assert 0 < made.metrics["rows"] < 12
    assert f"Kept {made.metrics['rows']}." in first.out
    assert workspace.artifacts("words") == [made]
    [*_, step] = workspace.plan(*corpus.overrides, "lm.token_order=5", command="words")
    assert step.reasons == ["lm.token_order: 7 -> 5"]

    tree = cli("show", "words/latest", root).out.splitlines()
    assert tree[0] == f"{made.label} (default)  {made.metrics['rows']} long rows"
    assert tree[1].startswith("└─ merge/")
    assert "long rows" in cli("list", "words", root).out
    assert cli("reproduce", made.key, root, "--json").json["files"] == {"manifest.json": None}
    for asked, shown in ((["--help"], "keep the longer rows"), (["words", "-h"], "token_order=5")):
        with pytest.raises(SystemExit):
            cli(*asked)
        assert shown in capfd.readouterr().out


def test_a_source_can_be_an_artifact_which_show_traces_and_gc_keeps(new_stage, corpus, workspace):
    source = workspace.stage("words", *corpus.overrides, "lm.token_order=7", "name=long")["words"]
    sets = [f"corpus.train=[{corpus.manifest('test')},{{ref:long}}]", corpus.overrides[1]]
    merge = workspace.merge(*sets, "name=second")["merge"]
    assert merge.metrics["train"]["rows"] == 3 + source.metrics["rows"]
    assert merge.record["config"]["corpus"]["train"][1]["ref"] == source.label

    [traced] = (node for node in workspace.show(merge)["lineage"]["inputs"] if node["inputs"])
    assert traced["label"] == source.label
    assert workspace.gc(delete=True, forget=["long"])["artifacts"] == []
    assert workspace.reproduce(merge)["matches"]
    assert len(workspace.gc(delete=True, forget=["second"], unnamed=True)["artifacts"]) == 3


def test_a_merge_as_a_source_gives_the_split_of_the_same_name(corpus, workspace):
    first = workspace.tokenizer(*corpus.overrides, "name=first")
    sets = [f"corpus.{split}={{ref:first}}" for split in ("train", "dev", "test")]
    again = workspace.tokenizer(*sets, "name=again", "tokenizer.dir=first")
    for split in ("train", "dev", "test"):
        assert again["merge"].metrics[split]["digest"] == first["merge"].metrics[split]["digest"]
    adopted = again["tokenizer"]
    assert adopted.record["inputs"]["tokenizer.dir"]["key"] == first["tokenizer"].key
    assert workspace.reproduce(adopted)["matches"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{ref:tokenizer/first}", "holds no rows"),
        ("{ref:frist}", "Did you mean first"),
        ("{ref:first,path:a.json}", "not both"),
    ],
)
def test_a_source_that_is_no_such_artifact(trained_copy, source, message):
    (trained_copy / "artifacts/.names/shared").rename(trained_copy / "artifacts/.names/first")
    with pytest.raises(UserError, match=message):
        Workspace(trained_copy).merge(f"corpus.train={source}")


def test_a_name_replaces_the_users_own_link_only_by_force(cli, corpus, workspace):
    link = workspace.root / "manifests" / "cv"
    link.parent.mkdir(parents=True)
    link.symlink_to(corpus.folder)
    words = ["merge", f"root={workspace.root}", *corpus.overrides, "name=cv"]
    refused = cli(*words)
    assert (refused.status, link.readlink()) == (2, corpus.folder)
    assert "--force" in refused.err
    forced = cli(*words, "--force", "--json").json["merge"]
    assert link.resolve() == Path(forced["path"])
    corpus.edit_transcript("train")
    moved_on = cli(*words, "--json").json["merge"]
    assert link.resolve() == Path(moved_on["path"])
