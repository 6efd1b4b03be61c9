"""`asrflow resume`, and the rest of a workspace that format 1 left with work in progress."""

import os
import shutil
import signal

import pytest

from asrflow.api import UserError, Workspace
from asrflow.base.settings import Choice
from asrflow.config import recipe
from asrflow.store.lease import lease
from asrflow.store.store import Store
from tests.support.small_corpus import SMALL_MODEL, SmallCorpus
from tests.support.training import before_each_step


@pytest.fixture
def old(unfinished):
    return Workspace(unfinished)


def test_a_run_is_finished_as_it_began_whatever_auto_and_the_sources_say_now(
    cli, tmp_path, monkeypatch
):
    corpus, root = SmallCorpus.write(tmp_path / "data"), tmp_path / "workspace"
    words = [f"root={root}", *corpus.overrides, *SMALL_MODEL, "name=long", "decoding=beam_lm"]
    words += ["decoding.lm_weight=0.5", "decoding.insertion_bonus=1"]
    with before_each_step(
        lambda step, _: step.steps_done == 1 and os.kill(os.getpid(), signal.SIGTERM)
    ):
        assert cli("train", *words).status == 128 + signal.SIGTERM
    [folder] = root.glob("runs/[!.]*")
    assert f"asrflow resume {folder.name[:8]}" in cli("status", f"root={root}").out

    monkeypatch.setattr(recipe, "choose_peak_rate", lambda *_: Choice("model.optim.lr", 0.1, ""))
    corpus.manifest("train").unlink()
    stages = cli("resume", f"root={root}", "trainer.threads=1", "--json").json
    assert list(stages) == ["merge", "tokenizer", "train", "lm", "evaluate"]
    train = Workspace(root).get("long")
    assert (train.key, train.metrics["resumed_from_step"]) == (folder.name, 2)
    assert train.metrics["threads"] == 1
    assert "model.optim.lr" in [choice["key"] for choice in train.record["choices"]]
    assert not folder.exists()


def test_a_run_that_format_1_began_is_finished_and_its_model_used(unfinished):
    old = Workspace(unfinished.rename(unfinished.with_name("moved")))
    [folder] = old.root.glob("runs/[!.]*")
    assert old.verify()["damaged"] == {}
    assert old.gc()["bytes"] == 0
    results = old.resume(run="stopped")
    train = results["train"]
    assert (train.key, train.metrics["resumed_from_step"]) == (folder.name, 6)
    assert results["evaluate"].metrics["test"]["rows"] == 1
    assert old.verify()["damaged"] == {}

    data = old.root.parent / "data"
    assert len(old.transcribe(data / "dev0.ogg", model="stopped")["files"]) == 1
    assert "trainer.norm_statistics" in old.reproduce(train)["obstacles"][0]


@pytest.mark.slow
def test_a_model_of_format_1_exports(old):
    assert (old.export(model="first")["export"].path / "onnx" / "model.onnx").is_file()


def test_what_cannot_be_resumed(old, tmp_path):
    with pytest.raises(UserError, match=r"trainer\.max_steps cannot be changed"):
        old.resume("trainer.max_steps=20")
    with pytest.raises(UserError, match="no unfinished training with the key or name 'first'"):
        old.resume(run="first")
    with pytest.raises(UserError, match="no unfinished training"):
        Workspace(tmp_path).resume()
    [folder] = old.root.glob("runs/[!.]*")
    held = lease(Store(old.root).lock_folder("train", folder.name), "training")
    with held, pytest.raises(UserError, match="still training"):
        old.resume()
    shutil.rmtree(old.root / "artifacts" / "tokenizer")
    with pytest.raises(UserError, match=r"reads tokenizer/\w+, which is no longer in"):
        old.resume()
