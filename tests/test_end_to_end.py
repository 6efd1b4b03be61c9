"""What users do first: install, run `make train` twice, and take the model elsewhere."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from asrflow.base.files import read_json_lines
from tests.conftest import REPOSITORY

REPORT_IMPORTS = """
import sys
from asrflow.cli.main import main
status = main(sys.argv[1:])
sys.exit(status or " ".join({"nemo", "torch", "lightning"} & set(sys.modules)) or 0)
"""

STOCK_NEMO = """
import json, sys
from nemo.collections.asr.models import ASRModel
model = ASRModel.restore_from(sys.argv[1], map_location="cpu")
texts = [result.text for result in model.transcribe(sys.argv[3:], verbose=False)]
assert not any(name.startswith("asrflow") for name in sys.modules)
json.dump([type(model).__name__, texts], open(sys.argv[2], "w"))
"""


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
def test_a_second_run_reuses_everything_without_importing_nemo(cli, trained, trained_copy):
    arguments = ["train", "--json", f"root={trained_copy}", *trained.overrides]
    first = cli(*arguments).json
    second = json.loads(output_of(sys.executable, "-c", REPORT_IMPORTS, *arguments))
    assert list(second) == ["merge", "tokenizer", "train", "evaluate"]
    assert second == {stage: result | {"reused": True} for stage, result in first.items()}


def test_make_hands_paths_over_as_text(tmp_path):
    (tmp_path / "echo").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "echo").chmod(0o755)
    odd = 'größe, a=b/it\'s $HOME `id` "x".json'
    make = ["make", "-s", "-o", "install", "train", f"ASRFLOW={tmp_path / 'echo'}"]
    printed = output_of(
        *make,
        f"TRAIN={odd},b.json",
        "ARGS=seed=1",
        cwd=REPOSITORY,
        env={"PATH": os.environ["PATH"]},
    )
    assert printed.splitlines() == ["train", f"corpus.train=[{odd},b.json]", "seed=1"]


@pytest.mark.slow
def test_the_demo_converges(cli, tmp_path):
    result = cli("train", "--json", f"root={tmp_path}").json
    assert result["evaluate"]["metrics"]["test"]["wer"] <= 0.02


@pytest.mark.slow
def test_stock_nemo_gives_the_same_transcripts_once_the_workspace_is_gone(
    cli, trained, trained_copy, tmp_path
):
    # Two small steps, so that it is today's code that writes the file.
    barely = ["init_from=shared", "trainer.max_steps=2", "model.optim.lr=1e-5"]
    result = cli("train", "--json", f"root={trained_copy}", *trained.overrides, *barely).json
    assert not result["train"]["reused"]
    assert result["evaluate"]["metrics"]["test"]["wer"] < 0.2
    model = shutil.copy(Path(result["train"]["path"], "model.nemo"), tmp_path)
    rows = list(read_json_lines(Path(result["evaluate"]["path"], "test.jsonl")))
    clips = [shutil.copy(row["audio_filepath"], tmp_path) for row in rows]
    shutil.rmtree(trained_copy)
    output_of(sys.executable, "-c", STOCK_NEMO, model, tmp_path / "texts.json", *clips)
    kind, texts = json.loads((tmp_path / "texts.json").read_text())
    assert kind == "EncDecCTCModelBPE"
    assert [text.strip() for text in texts] == [row["pred_text"] for row in rows]


@pytest.mark.slow
def test_a_copy_installed_from_git_trains_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    environment, workspace = tmp_path / "environment", tmp_path / "empty"
    venv.create(environment)
    # This environment's libraries, but not its editable asrflow, which a path file brings in.
    libraries = [*site.getsitepackages(), *(p for p in sys.path if p.endswith("-packages"))]
    [packages] = environment.glob("lib/python*/site-packages")
    (packages / "libraries.pth").write_text("\n".join(libraries))
    pip = [environment / "bin" / "python", "-m", "pip"]
    output_of(*pip, "install", "--no-deps", "--ignore-installed", f"git+{REPOSITORY.as_uri()}")

    workspace.mkdir()
    command = [environment / "bin" / "asrflow", "train", "--json", "trainer.max_steps=2"]
    result = json.loads(output_of(*command, cwd=workspace))
    assert Path(result["train"]["path"]).is_relative_to(workspace)
    assert Path(result["merge"]["metrics"]["sources"][0]["path"]).is_relative_to(packages)
    assert result["evaluate"]["metrics"]["test"]["words"] > 0
