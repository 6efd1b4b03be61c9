"""`continue_from`."""

import shutil
from pathlib import Path

import pytest

from asrflow.api import Workspace
from asrflow.io.rows import SPLITS
from tests.support.small_corpus import SMALL_MODEL
from tests.support.training import before_each_step

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.mark.slow
def test_it_goes_on_with_the_weights_the_moments_and_the_recipe(cli, few_clips, tmp_path):
    import torch

    from asrflow.acoustic.model.weights import weights_in

    recipe = ("augment.speeds=[1.0]", "model.encoder.dropout=0.03", "tokenizer.vocab_size=36")
    made = Workspace(tmp_path).train(*few_clips.overrides, *SMALL_MODEL, *recipe, "name=first")
    first, root = made["train"], f"root={tmp_path}"
    weights = weights_in(first.path / "model.nemo")
    moments = torch.load(first.path / "optimiser.pt")["state"]
    checked = []

    def check(learner, _):
        if learner.steps_done == 0:
            state = learner.optimiser.state_dict()["state"]
            torch.testing.assert_close(state, moments, rtol=0, atol=0)
            torch.testing.assert_close(dict(learner.model.nemo.state_dict()), dict(weights))
            checked.append(len(state))

    words = ("train", root, "continue_from=first", "trainer.max_steps=3", "batch.workers=0")
    with before_each_step(check):
        result = cli(*words)
    assert checked[0] > 10
    assert f"continues {first.label}: with its optimiser's state" in result.out
    second = cli(*words, "--json").json["train"]
    assert second["reused"]
    assert (second["metrics"]["steps"], second["metrics"]["steps_before"]) == (3, 4)
    old, new = first.record, cli("show", root, second["key"], "--json").json
    for key in ("augment", "batch"):
        assert new["settings"][key] == old["settings"][key]
    assert new["settings"]["model"]["encoder"] == old["settings"]["model"]["encoder"]
    assert new["settings"]["model"]["optim"]["name"] == "muon"
    assert new["content"].items() >= old["content"].items()

    other = ("continue_from=latest", "model.optim.name=adamw", "batch.workers=0")
    third = cli("train", "--json", root, *other).json
    assert (third["train"]["metrics"]["steps"], third["train"]["metrics"]["steps_before"]) == (3, 7)
    assert "starts afresh" in third["evaluate"]["metrics"]["parent"]["continued"]
    assert cli("reproduce", root, second["key"]).status == 0


@pytest.mark.slow
def test_a_model_of_the_first_format(cli, tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy", symlinks=True)
    moved = (f"corpus.{split}={folder / 'data' / split}.json" for split in SPLITS)
    words = (f"root={folder / 'workspace'}", "continue_from=first", "trainer.max_steps=2")
    made = cli("train", "--json", *words, *moved).json
    assert (made["train"]["metrics"]["steps"], made["train"]["metrics"]["steps_before"]) == (2, 4)
    assert "did not keep its state" in made["evaluate"]["metrics"]["parent"]["continued"]
    [old] = folder.glob("workspace/artifacts/tokenizer/bf33*/tokenizer.model")
    assert Path(made["tokenizer"]["path"], old.name).read_bytes() == old.read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["init_from=shared"], "Give one"),
        (["tokenizer.vocab_size=77"], "keeps that model's tokenizer"),
        (["model=conformer_ctc_small"], "keeps that model's architecture"),
        (["continue_from=nvidia/some_model"], "use init_from=nvidia/some_model"),
    ],
)
def test_what_would_make_it_another_model_is_refused(cli, trained, words, message):
    result = cli("train", f"root={trained.root}", "continue_from=shared", *words)
    assert (result.status, message in result.err) == (2, True)
