"""Hydra's flags on the stage commands, and workspaces made by `init`."""

import json
import subprocess

import pytest
import yaml

from asrflow.cli.main import command_parser, commands
from asrflow.config.compose import compose_config
from asrflow.config.overrides import files_and_overrides
from tests.support.small_corpus import SmallCorpus


@pytest.fixture
def config(cli):
    def shown(*words):
        result = cli(*words, "--cfg", "job")
        assert result.status == 0, result.err
        return yaml.safe_load(result.out)

    return shown


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_cfg_prints_the_config_and_writes_nothing(cli, config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert config("train", "seed=3")["seed"] == 3
    assert config("train", "model.optim.lr=0.01", "-p", "model.optim")["lr"] == 0.01
    assert "launcher" in yaml.safe_load(cli("train", "--cfg", "hydra").out)["hydra"]
    assert cli("train", "--cfg", "job", "-p", "modle").status == 2
    assert not list(tmp_path.iterdir())


def test_run_decodes_with_the_lm_unless_somebody_chooses(config, tmp_path):
    plain = "# @package _global_\ndefaults:\n  - override /decoding: greedy\n"
    write(tmp_path / "experiment" / "plain.yaml", plain)
    strategies = [
        config(*words, "--config-dir", tmp_path)["decoding"]["strategy"]
        for words in (["run"], ["train"], ["run", "decoding=greedy"], ["run", "experiment=plain"])
    ]
    assert strategies == ["beam_lm", "greedy", "greedy", "greedy"]


@pytest.mark.parametrize("word", ["hydra/launcher=slurm", "hydra/sweeper=search", "seed=1,2"])
def test_what_only_a_sweep_heeds_is_refused_without_m(cli, tmp_path, word):
    result = cli("merge", word, f"root={tmp_path}")
    assert result.status == 2
    assert "dd -m" in result.err


def test_a_workspaces_conf_is_found_without_a_flag(cli, config, tmp_path, monkeypatch):
    assert "Makefile" in cli("init", tmp_path, "--json").json["written"]
    root = f"root={tmp_path}"
    assert config("train", root)["tokenizer"]["kind"] == "bpe"
    assert config("train", root, "experiment=example")["tokenizer"]["kind"] == "unigram"

    own = "defaults:\n  - override /tokenizer: spe_char\n  - _self_\nseed: 8\n"
    write(tmp_path / "conf" / "workspace.yaml", own)
    assert cli("init", root, "--json").json["written"] == []
    monkeypatch.chdir(tmp_path)
    shown = config("train")
    assert (shown["seed"], shown["tokenizer"]["kind"]) == (8, "char")
    assert config("train", "seed=2")["seed"] == 2


def test_another_projects_conf_is_left_alone(config, tmp_path, monkeypatch):
    write(tmp_path / "conf" / "config.yaml", "epochs: 3\n")
    monkeypatch.chdir(tmp_path)
    assert config("train")["seed"] == 0


@pytest.mark.parametrize("text", ["seed: [1\n", "sede: 1\n", "- a\n", "defaults: 3\n"])
def test_a_mistake_in_the_workspaces_file_gets_a_message(cli, tmp_path, text):
    write(tmp_path / "conf" / "workspace.yaml", text)
    assert cli("merge", f"root={tmp_path}").status == 2


def test_the_workspaces_makefile_runs_asrflow(cli, tmp_path):
    corpus = SmallCorpus.write(tmp_path / "my data", train=2, held_out=1)
    cli("init", tmp_path / "work")
    command = ["make", "-s", "plan", f"TRAIN={corpus.manifest('train')}", "ARGS=--json"]
    done = subprocess.run(command, cwd=tmp_path / "work", capture_output=True, check=True)
    assert json.loads(done.stdout)["merge"]["action"] == "build"


def test_names_and_links_follow_the_newest_run_in_a_workspace_that_moves(cli, tmp_path):
    words = SmallCorpus.write(tmp_path / "data").overrides
    for size in (36, 44):
        made = cli(
            "tokenizer", f"root={tmp_path}/a", f"tokenizer.vocab_size={size}", *words, "--json"
        )
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert (moved / "tokenizers" / "default").resolve().name == made.json["tokenizer"]["key"]
    assert (moved / "manifests" / "default" / "train_manifest_merged.json").is_file()
    again = cli("tokenizer", f"root={moved}", "tokenizer.vocab_size=44", *words, "--json").json
    assert all(stage["reused"] for stage in again.values())


@pytest.mark.parametrize("name", commands())
def test_every_help_has_an_example_that_the_command_takes(name):
    parser, example = command_parser(name), commands()[name].example
    assert f"\n  asrflow {name} {example}\n" in parser.format_help()
    arguments = parser.parse_intermixed_args(example.split())
    compose_config(files_and_overrides(vars(arguments).get("overrides", ()))[1])
