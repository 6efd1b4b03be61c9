"""Riva's decoder, streaming, boosting and the remembered LM, through the commands."""

import shutil
from pathlib import Path

import pytest

from asrflow.base.files import read_json, read_json_lines
from asrflow.config.compose import compose_config
from asrflow.pipeline.stages.evaluate import prepare
from asrflow.pipeline.stages.evaluate.served import served_evaluations
from asrflow.pipeline.work import Work, run_to_transcribe
from tests.support.scoring import make_models_misspell, rows_of, write_manifest

RIVA = ("decoding=riva", "decoding.lm_weight=[0.5,1]", "decoding.insertion_bonus=0")
NEMO = ("decoding=beam_lm", "decoding.lm_weight=[0.5,0.7]", "decoding.insertion_bonus=1")


@pytest.fixture
def sets(trained, trained_copy, tmp_path):
    """Overrides for a private workspace with three rows of dev and of test."""
    for split in ("dev", "test"):
        write_manifest(tmp_path / f"{split}.json", rows_of(trained, split, 3))
    return [f"root={trained_copy}", *(f"corpus.{s}={tmp_path / s}.json" for s in ("dev", "test"))]


def transcribing(*overrides):
    return run_to_transcribe(compose_config(overrides), overrides, "latest")


def run_of(targets, *overrides):
    return Work(targets, overrides, "latest").new_run(compose_config(overrides))


def test_rivas_decoder_is_tuned_scored_and_remembered(cli, trained, sets, tmp_path, monkeypatch):
    make_models_misspell(monkeypatch)
    (text := tmp_path / "domain.txt").write_text("Ein Xylophon.")
    result = cli("evaluate", *sets, *RIVA, f"lm.text={text}", "--json")
    stage = result.json["evaluate"]
    scores, tried = stage["metrics"]["test"], read_json(Path(stage["path"]) / "tuning.json")
    assert scores["wer"] < scores["greedy"]["wer"]
    assert stage["metrics"]["dev"]["errors"] == min(row["errors"] for row in tried)
    assert {"lm_weight", "beam_size", "beam_threshold"} < stage["metrics"]["decoding"].keys()
    assert "test, Riva's decoder" in result.err

    text.unlink()
    result = cli("transcribe", sets[0], tmp_path / "test.json", "--json")
    scored = [row["pred_text"] for row in read_json_lines(Path(stage["path"]) / "test.jsonl")]
    assert [file["text"] for file in result.json["files"]] == scored
    assert "best LM on dev" in result.err
    assert "domain.txt" in result.err
    for file in result.json["files"]:
        assert [word["word"] for word in file["words"]] == file["text"].split()
        times = [time for word in file["words"] for time in (word["start"], word["end"])]
        assert times == sorted(times)
    assert run_of(("export",), *sets).need("evaluate").key == stage["key"]
    assert not transcribing(sets[0], "decoding=greedy").config.lm.text


@pytest.mark.slow
def test_what_is_typed_or_edited_wins_over_the_remembered_lm(
    cli, sets, trained_copy, tmp_path, monkeypatch
):
    make_models_misspell(monkeypatch)
    root, lms = sets[0], {}
    for name in ("second", "first"):
        (text := tmp_path / f"{name}.txt").write_text(f"Ein {name}.")
        lms[name] = cli("evaluate", *sets, *NEMO, f"lm.text={text}", "--json").json["lm"]["key"]
    assert cli("evaluate", *sets).status == 0
    run = transcribing(root)
    assert (run.need("lm").key, run.config.decoding.is_tuned) == (lms["first"], False)
    assert run_of(("evaluate",), root, "decoding=beam_lm").config.lm.text == []

    run = transcribing(root, "decoding=riva")
    assert (run.need("lm").key, run.config.decoding.beam_sizes[0]) == (lms["first"], 64)
    run = transcribing(root, "decoding.lm_weight=3")
    assert (run.config.decoding.strategy, run.config.decoding.lm_weight) == ("beam_lm", [3])
    run = run_of(("export",), *sets, "lm.arpa=own.arpa")
    assert (run.results.get("lm"), run.config.lm.text) == (None, [])
    # The LM might hold the sentences of sets that it was not built for.
    run = run_of(("export",), root)
    assert (run.results.get("lm"), len(run.config.lm.text)) == (None, 1)

    shutil.rmtree(trained_copy / "cache")
    assert transcribing(root).need("lm").key == lms["first"]
    (trained_copy / "conf").mkdir()
    edit = f"# @package _global_\nlm:\n  text: [{tmp_path / 'second.txt'}]\n"
    (trained_copy / "conf" / "workspace.yaml").write_text(edit)
    assert transcribing(*sets).need("lm").key == lms["second"]


@pytest.mark.slow
def test_only_the_best_decoder_that_betters_greedy_is_remembered(cli, sets, monkeypatch):
    make_models_misspell(monkeypatch)

    def evaluate(weight, bonus):
        fixed = (f"decoding.lm_weight={weight}", f"decoding.insertion_bonus={bonus}")
        result = cli(
            "evaluate", *sets, "decoding=beam_lm", *fixed, "decoding.beam_size=8", "--json"
        )
        dev = result.json["evaluate"]["metrics"]["dev"]
        return dev["errors"] / dev["greedy"]["errors"], result.err

    def remembered():
        decoding = transcribing(sets[0]).config.decoding
        return decoding.uses_lm and decoding.lm_weight

    share, said = evaluate(0, 30)
    assert (share > 1, remembered()) == (True, False)
    assert "none is remembered" in said
    best, said = evaluate(0.7, 1)
    assert "transcribe, label and export will use the LM of the training text" in said
    assert best < evaluate(0.03, 0)[0] < 1
    assert cli("evaluate", *sets).status == cli("gc", "--delete", "--unnamed", sets[0]).status == 0
    assert remembered() == [0.7]


@pytest.mark.slow
def test_an_export_gets_offline_and_streaming_scores_on_the_same_rows(cli, sets):
    fixed = {"lm_weight": [0.5, 1.0], "insertion_bonus": 0.0}
    found = served_evaluations(run_of(("export",), *sets), True, fixed, streaming_seconds=1)
    offline, streaming = (found[name].metrics for name in ("offline", "streaming"))
    assert streaming["decoding"] == offline["decoding"] | {"streaming": True}
    part = streaming["test"]
    assert (offline["test"]["rows"], part["rows_in_set"], part["rows"]) == (3, 3, 1)
    assert part["words"] == part["offline"]["words"] == part["greedy"]["words"]
    assert part["cer"] < 0.2
    assert not transcribing(sets[0]).config.decoding.uses_lm
    assert cli("report", found["streaming"].label, sets[0]).status == 0
    assert cli("reproduce", found["streaming"].label, sets[0]).status == 0
    unlike = cli("diff", found["offline"].label, found["streaming"].label, sets[0]).err
    assert "streaming, on 1 s of each set, so the scores are not like for like" in unlike


def test_boosting_is_keyed_by_content_and_reported(cli, trained, sets, tmp_path, monkeypatch):
    make_models_misspell(monkeypatch)
    words = sorted({word for row in rows_of(trained, "test", 3) for word in row.text.split()})
    (boost := tmp_path / "boost.txt").write_text("\n".join([*map(str.title, words), "ÿÿ"]))
    result = cli("evaluate", *sets, f"decoding.boost={boost}", "--json")
    scores = result.json["evaluate"]["metrics"]["test"]
    assert scores["boost"]["said"] == scores["words"]
    assert scores["boost"]["recall"] > scores["unboosted"]["boost"]["recall"]
    assert scores["unboosted"]["errors"] == scores["greedy"]["errors"]
    assert all(part in result.err for part in ("false alarms", "test, boosted", "'ÿÿ'"))

    def key(*more):
        return prepare(run_of(("evaluate",), *sets, *more)).key

    moved = shutil.copy(boost, tmp_path / "moved.txt")
    boost.write_text(words[0])
    assert key(f"decoding.boost={moved}") == result.json["evaluate"]["key"]
    assert len({key(), key(f"decoding.boost={boost}"), result.json["evaluate"]["key"]}) == 3


@pytest.mark.slow
def test_transcribe_boosts_beside_an_lm_and_the_report_shows_recall(cli, trained, sets, tmp_path):
    row = rows_of(trained, "test", 1)[0]
    misspelt = max(row.text.split(), key=len) + "e"
    (boost := tmp_path / "boost.txt").write_text(f"{misspelt}\t8")
    fixed = ("decoding.lm_weight=0.5", "decoding.insertion_bonus=1", f"decoding.boost={boost}")
    words = (*sets, "decoding=beam_lm", *fixed)
    assert misspelt in cli("transcribe", row.audio_filepath, *words, "decoding.streaming=true").out
    scores = cli("evaluate", *words, "--json").json["evaluate"]["metrics"]["test"]
    assert scores["boost"]["false_alarms"] > scores["unboosted"]["boost"]["false_alarms"] == 0
    page = Path(cli("report", sets[0], "--json").json["path"]).read_text()
    assert all(part in page for part in ("false alarms", "boosting boost.txt", "with LM, boosted"))
    assert "is not a file" in cli("evaluate", *sets, "decoding.boost=absent.txt").err
