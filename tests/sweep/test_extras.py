"""Without the extras, a sweep that needs one says which."""

from importlib import metadata

import pytest


@pytest.mark.parametrize(
    ("override", "extra"),
    [("hydra/launcher=slurm", "submitit"), ("hydra/sweeper=optuna_of_our_own", "sweep")],
)
def test_a_missing_plugin_is_named_with_its_extra(cli, tmp_path, monkeypatch, override, extra):
    monkeypatch.setattr(metadata, "distributions", lambda name: [])
    result = cli("train", "-m", override, "seed=1,2", f"root={tmp_path}")
    assert result.status == 2
    assert f"asrflow[{extra}]" in result.err
