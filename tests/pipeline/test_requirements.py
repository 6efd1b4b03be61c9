"""A model that is not good enough fails its command, and is no command's default."""

import json

import pytest

from asrflow.api import RequirementError, Workspace
from tests.support.models.demo import MODEL
from tests.support.scoring import rows_of, write_manifest


def test_max_wer_fails_an_evaluation_that_is_stored_all_the_same(cli, trained, tmp_path):
    dev = write_manifest(tmp_path / "dev.json", rows_of(trained, "dev", 2))
    test = write_manifest(tmp_path / "test.json", rows_of(trained, "test", 2), text="x " * 20)
    sets = f"corpus.dev={dev}", f"corpus.test={test}"
    words = ("evaluate", "--from", MODEL, "--json", f"root={tmp_path}")
    failed = cli(*words, *sets, "require.max_wer=0.5")
    stored = json.loads(failed.out)["evaluate"]
    assert (failed.status, stored["metrics"]["test"]["wer"]) == (3, 1)
    assert "test WER is 100.00 %, above require.max_wer=0.5" in failed.err
    passed = cli(*words, *sets, "require.max_wer=1", f"require.as_good_as={MODEL}")
    assert (passed.status, passed.json["evaluate"]["reused"]) == (0, True)
    assert cli(*words, sets[0], "require.max_wer=0.5").status == 0
    with pytest.raises(RequirementError) as raised:
        Workspace(tmp_path).evaluate(*sets, "require.max_wer=0.5", model=MODEL)
    assert raised.value.results["evaluate"].key == stored["key"]


@pytest.mark.slow
def test_a_child_that_is_worse_than_its_parent_is_not_exported_or_used(
    cli, trained, trained_copy, tmp_path
):
    words = [root := f"root={trained_copy}", "init_from=shared", "tokenizer.from_parent=replace"]
    for split in ("train", "dev"):
        manifest = write_manifest(tmp_path / f"{split}.json", rows_of(trained, split, 8))
        words.append(f"corpus.{split}={manifest}")
    words += ["trainer.max_steps=1", "batch.seconds=4", "batch.workers=0"]
    assert "absent.nemo" in cli("train", *words, "require.as_good_as=absent.nemo").err
    assert len(Workspace(trained_copy).artifacts("train")) == 1

    result = cli("run", "--json", *words, "require.as_good_as=latest", "decoding=greedy")
    made = json.loads(result.out)
    child, (worse, withheld) = made["train"]["key"], made["evaluate"]["unmet"]
    assert (result.status, "export" in made) == (3, False)
    assert f"above that of require.as_good_as={trained.train.label}" in worse
    assert f"--from {trained.train.label} for the parent, or --from train/{child}" in withheld

    clip = rows_of(trained, "dev", 1)[0].audio_filepath
    for command in (("export",), ("transcribe", clip), ("label", clip)):
        refused = cli(*command, root)
        assert (refused.status, withheld in refused.err) == (2, True)
    assert cli("transcribe", clip, root, "--from", "latest").status == 0
    assert cli("evaluate", root, "--from", child).status == 0
