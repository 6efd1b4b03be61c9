import csv
import json
import signal
import sqlite3
import subprocess
from contextlib import closing
from unittest.mock import patch

import psutil
import pytest

from asrflow.base.errors import UserError
from asrflow.base.parallel import usable_cores
from asrflow.cli.summary import conclude_sweep
from asrflow.pipeline.work import Work
from asrflow.store.garbage import Collector
from asrflow.store.refs import resolve
from asrflow.store.store import Store
from asrflow.sweep.leaderboard import Entry, Leaderboard, read_leaderboard
from asrflow.sweep.run import run_sweep
from tests.parents.stand_ins import in_a_higher_voice
from tests.support import toy_sweep
from tests.support.export import demo_rows
from tests.support.models.demo import MODEL
from tests.support.small_corpus import SMALL_MODEL, SmallCorpus
from tests.support.toy_store import start_python
from tests.support.toy_sweep import trainings, use_toy_stages
from tests.support.waiting import wait_until


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    use_toy_stages(monkeypatch)
    monkeypatch.chdir(tmp_path)
    return lambda *overrides: run_sweep(Work.of("train", overrides))


def read_csv(board):
    with (board.folder / "leaderboard.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_the_leaderboard_ranks_on_dev_and_tests_each_gap(sweep, tmp_path, capfd):
    board = sweep("model.optim.lr=1e-2,1e-3,1.1e-3", "seed=7", "name=tuned")
    rows = read_csv(board)
    assert board.keys == ["model.optim.lr"]
    assert [row["model.optim.lr"] for row in rows] == ["0.001", "0.0011", "0.01"]
    assert [row["significant"] for row in rows] == ["", "false", "true"]
    assert float(rows[0]["dev_wer_low"]) < float(rows[0]["dev_wer"]) == 5 / 200
    assert float(rows[2]["test_wer"]) < float(rows[0]["test_wer"])
    assert resolve(Store(tmp_path), "tuned").key == rows[0]["train_key"]
    assert {path.name for path in tmp_path.iterdir()} == {"artifacts", "sweeps", "trained.txt"}

    assert conclude_sweep(board).exit_status == 0
    table = capfd.readouterr().out
    assert "+20.00, significant" in table
    assert "seed" not in table
    assert "scored with" not in table

    again = sweep("model.optim.lr=1e-2,1e-3,1.1e-3", "seed=7", "name=tuned")
    assert again.folder != board.folder
    assert read_csv(again) == rows
    assert len(trainings(tmp_path)) == 3


@pytest.mark.slow
def test_the_leaderboard_names_a_difference_in_decoding(sweep, capfd):
    board = sweep("decoding.streaming=false,true")
    named = [row["scored_with"] for row in read_csv(board)]
    assert named == ["decoding=greedy", "decoding=greedy, streaming"]
    conclude_sweep(board)
    assert "decoding=greedy, streaming" in capfd.readouterr().out


@pytest.mark.slow
def test_failed_and_killed_trials_are_reported_and_the_rest_go_on(sweep):
    board = sweep(f"seed={toy_sweep.KILLED},{toy_sweep.REFUSED},{toy_sweep.CRASHING},-1,5")
    errors = [entry.error for entry in board.entries]
    assert errors[0] is None
    assert "killed by signal 9" in errors[1]
    assert errors[2:4] == ["=this seed is refused", "ZeroDivisionError: a bug"]
    assert "seed=-1" in errors[4]
    assert conclude_sweep(board).exit_status == 1
    assert read_csv(board)[2]["error"] == "'=this seed is refused"
    assert read_csv(board)[4]["seed"] == "-1"


@pytest.mark.parametrize("text", ["=1+1", "@SUM(A1)", "-2+3"])
def test_a_users_text_never_becomes_a_formula(tmp_path, text):
    board = Leaderboard(tmp_path, [], ["name"], "wer", [Entry(0, {"name": text})])
    board.save_csv()
    assert read_csv(board)[0]["name"] == f"'{text}"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.optim.lrr=1,2"], "Did you mean model.optim.lr"),
        (["seed=-1,-2"], "seed=-1"),
        (["root=a,b"], "one workspace"),
        (["model=auto,tiny"], "there is no model=tiny"),
        (["model.optim.lr=interval(0.1,0.2)"], "does not support"),
    ],
)
def test_a_mistaken_sweep_is_refused_before_any_work(sweep, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        sweep(*overrides)
    assert not list(tmp_path.iterdir())


SWEEPER = """
import sys
from asrflow.base.errors import AsrflowError
from asrflow.sweep.run import run_sweep
from asrflow.pipeline.work import Work

try:
    run_sweep(Work.of("train", sys.argv[1:]))
except AsrflowError as error:
    sys.exit(error.exit_status)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_an_interrupted_sweep_takes_its_trial_along_and_later_does_what_is_left(
    sweep, tmp_path, stop, status
):
    words = [f"root={tmp_path}", f"seed=1,{toy_sweep.HANGING},2"]
    with start_python(SWEEPER, *words, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: len(trainings(tmp_path)) == 2)
            trial = psutil.Process(int(trainings(tmp_path)[1][1]))
            assert Collector(Store(tmp_path)).find(wanted=()) == []
        finally:
            process.send_signal(stop)
    assert process.returncode == status
    wait_until(lambda: not trial.is_running() or trial.status() == psutil.STATUS_ZOMBIE)
    so_far = read_leaderboard(next(tmp_path.glob("sweeps/*")), Store(tmp_path))
    assert [entry.error is None for entry in so_far.entries] == [True, False, False]

    (tmp_path / "go on").touch()
    assert all(entry.error is None for entry in sweep(*words).entries)
    assert [int(seed) for seed, *_ in trainings(tmp_path)] == [1, *[toy_sweep.HANGING] * 2, 2]


@pytest.mark.slow
def test_the_search_minimises_dev_survives_failures_and_resumes(sweep, tmp_path):
    words = [
        "hydra/sweeper=search",
        "hydra.sweeper.n_trials=4",
        "model.optim.weight_decay=0.01",
        f"seed=choice(1,{toy_sweep.REFUSED})",
    ]
    board = sweep(*words)
    scored = [entry for entry in board.entries if entry.error is None]
    assert 1 < len(scored) < 4
    assert "model.optim.weight_decay" not in board.keys
    found = (board.folder / "optimization_results.yaml").read_text()
    assert f"best_value: {scored[0].scores('dev').wer}\n" in found
    assert [entry.settings for entry in sweep(*words).entries] == [
        entry.settings for entry in board.entries
    ]
    assert [seed for seed, *_ in trainings(tmp_path)].count("1") == len(scored)


@pytest.mark.slow
def test_a_search_can_keep_its_study_in_a_database(sweep, tmp_path):
    storage = f"hydra.sweeper.storage='sqlite:///{tmp_path}/study.db'"
    board = sweep("hydra/sweeper=search", "hydra.sweeper.n_trials=1", storage)
    assert board.entries[0].error is None
    with closing(sqlite3.connect(tmp_path / "study.db")) as database:
        assert database.execute("select state from trials").fetchall() == [("COMPLETE",)]


@pytest.mark.slow
def test_a_search_needs_scores(cli, tmp_path):
    result = cli("tokenizer", "-m", "hydra/sweeper=search", f"root={tmp_path}")
    assert result.status == 2
    assert "needs a dev WER" in result.err


@pytest.mark.slow
def test_trials_side_by_side_share_the_cores(sweep, tmp_path):
    board = sweep("hydra/launcher=submitit_local", f"seed={toy_sweep.KILLED},1")
    assert [entry.error is None for entry in board.entries] == [True, False]
    assert {int(threads) for *_, threads in trainings(tmp_path)} == {max(1, usable_cores() // 2)}


@pytest.mark.slow
def test_a_sweep_of_tokenizers_ends_in_their_own_comparison(cli, tmp_path):
    corpus = SmallCorpus.write(tmp_path / "data")
    words = ["tokenizer.vocab_size=36,44", f"root={tmp_path}", *corpus.overrides]
    result = cli("tokenizer", "-m", "--json", *words)
    stages = [trial["stages"] for trial in result.json["trials"]]
    assert [each["tokenizer"]["metrics"]["vocab_size"] for each in stages] == [36, 44]
    assert [each["merge"]["reused"] for each in stages] == [False, True]
    assert "pieces/word" in result.err


@pytest.mark.slow
def test_models_share_one_merge_and_one_tokenizer(cli, tmp_path):
    corpus = SmallCorpus.write(tmp_path / "data")
    words = [f"root={tmp_path}", *corpus.overrides, *SMALL_MODEL, "--json"]
    grid = ["model.optim.lr=1e-3,2e-3"]
    trials = cli("train", "-m", *grid, *words).json["trials"]
    counts = {stage: len(Store(tmp_path).folders(stage)) for stage in trials[0]["stages"]}
    assert counts == {"merge": 1, "tokenizer": 1, "train": 2, "evaluate": 2}

    assert cli("report", words[0]).status == 0
    page = (tmp_path / "report.html").read_text()
    assert "best of 2 trials" in page
    assert all(f"Dev WER against {word.partition('=')[0]}" in page for word in grid)


@pytest.mark.slow
def test_decoding_trials_share_a_process_and_score_as_each_does_alone(cli, tmp_path):
    dev = in_a_higher_voice(tmp_path, "dev", demo_rows(6))
    words = ["--from", MODEL, f"corpus.dev={dev}", "--json"]
    modes = ["false", "true"]
    grid = f"decoding.streaming={','.join(modes)}", "decoding.max_seconds=9,99"
    with patch.object(subprocess, "Popen", side_effect=subprocess.Popen) as started:
        trials = cli("evaluate", "-m", *grid, *words, f"root={tmp_path}/sweep").json["trials"]
    assert sum("asrflow.sweep.worker" in call.args[0] for call in started.call_args_list) == 1
    swept = {t["stages"]["evaluate"]["key"]: t["stages"]["evaluate"]["metrics"] for t in trials}
    assert len(swept) == 4
    for mode in modes:
        setting = f"decoding.streaming={mode}", "decoding.max_seconds=99"
        alone = cli("evaluate", *setting, *words, f"root={tmp_path}/alone").json["evaluate"]
        assert swept[alone["key"]]["dev"] == alone["metrics"]["dev"]


@pytest.mark.slow
def test_a_trial_trains_on_two_devices_and_is_reproduced_on_two(cli, tmp_path):
    corpus = SmallCorpus.write(tmp_path / "data")
    words = [f"root={tmp_path}", *corpus.overrides, *SMALL_MODEL, "trainer.devices=2"]
    result = cli("train", "-m", "tokenizer.vocab_size=3,40", "--json", *words)
    finished, failed = json.loads(result.out)["trials"]
    assert finished["stages"]["train"]["metrics"]["devices"] == 2
    assert "too small" in failed["error"]
    assert len(list(tmp_path.glob("sweeps/*"))) == 1
    assert cli("reproduce", words[0], "--json").json["files"] == {"model.nemo": None}
