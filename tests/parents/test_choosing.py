"""`init_from=auto`, with models of this suite in the place of the published ones."""

import pytest

from asrflow.config.compose import compose_config
from asrflow.pipeline.parents import choosing
from asrflow.pipeline.parents.choosing import with_chosen_parent


def chosen(*overrides):
    return with_chosen_parent(compose_config(["init_from=auto", *overrides])).init_from


@pytest.mark.parametrize("language", ["de-AT", "fa"])
def test_a_language_with_one_parent_or_none_needs_no_trial(tmp_path, language):
    assert chosen(f"root={tmp_path}", f"text.language={language}") == "nvidia/parakeet-tdt-0.6b-v3"
    assert not list(tmp_path.glob("cache/hub/*"))


def test_the_best_on_dev_is_taken_and_the_trial_is_kept(
    cli, trained, parent_file, few_clips, tmp_path, monkeypatch
):
    good, untrained = str(trained.train.path / "model.nemo"), str(parent_file("ctc"))
    monkeypatch.setattr(choosing, "PARENTS", {untrained: "de en", good: "de"})
    monkeypatch.setattr(choosing, "_WER_OF_A_FOREIGN_LANGUAGE", float("inf"))
    words = [f"root={tmp_path}", *few_clips.overrides]
    result = cli("train", "--json", "init_from=auto", "trainer.max_steps=1", *words)
    assert f"init_from=auto takes {good}: it makes the fewest errors" in result.err
    assert result.json["evaluate"]["metrics"]["parent"]["model"] == good

    monkeypatch.delattr(choosing, "open_model")
    assert chosen(*words) == good
    monkeypatch.setattr(choosing, "_WER_OF_A_FOREIGN_LANGUAGE", 0)
    assert chosen(*words) == untrained
