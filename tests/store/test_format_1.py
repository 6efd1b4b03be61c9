"""A workspace of the first format, as commit 0e10ee6 wrote it, in another place."""

import shutil
from pathlib import Path

import pytest

from asrflow.config.recorded import recorded_values
from asrflow.config.schema import typed_config
from asrflow.io.rows import SPLITS
from asrflow.lineage.plan import make_plan
from asrflow.pipeline.work import Work
from asrflow.store.refs import resolve
from asrflow.store.store import Store

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "copy", symlinks=True) / "workspace"


def test_the_stores_commands_read_it(cli, root):
    def run(*words):
        return cli(*words, f"root={root}", "--json").json

    assert run("verify") == {"checked": 5, "damaged": {}}
    stages = [artifact["stage"] for artifact in run("list")["artifacts"]]
    assert stages == ["merge", "tokenizer", "train", "evaluate", "lm"]
    assert run("show", "first")["metrics"]["steps"] == 4
    assert run("diff", "first", "evaluate/first")["settings"] == {}
    assert run("gc")["bytes"] == 0
    assert Path(run("report")["path"]).read_text().count("<audio") == 2


def test_only_plain_batch_norm_keeps_its_model_from_being_reused(root):
    """This fails when a key moves, as by a new setting that `migrate.ADDED` lacks."""
    store = Store(root)
    made = [resolve(store, "first", stage).record for stage in ("train", "tokenizer")]
    values = recorded_values(made[0]["config"], *(record["settings"] for record in made))
    values["corpus"] |= {split: root.parent / "data" / f"{split}.json" for split in SPLITS}
    config = typed_config(values | {"root": root})
    _, *steps = make_plan(Work(("train",)), config)
    reasons = {step.stage: step.reasons for step in steps if step.action != "reuse"}
    assert reasons == {"train": ["trainer.norm_statistics: (none) -> running"]}


def test_its_model_scores_new_audio(cli, root):
    test = f"corpus.test={root.parent / 'data' / 'train.json'}"
    scores = cli("evaluate", "--from", "first", f"root={root}", test, "--json").json["evaluate"]
    assert scores["metrics"]["test"]["rows_trained_on"] == 2
