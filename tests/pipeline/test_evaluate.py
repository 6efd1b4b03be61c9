"""The evaluate and lm stages, on the shared model."""

import shutil
from pathlib import Path

import pytest

from asrflow.base.files import read_json, read_json_lines
from asrflow.scoring.errors import count_errors
from tests.support.scoring import make_models_misspell, rows_of, write_manifest

FEW_WEIGHTS = ("decoding=beam_lm", "decoding.beam_size=8", "decoding.insertion_bonus=1")


def records(stage, split="test"):
    return list(read_json_lines(Path(stage["path"]) / f"{split}.jsonl"))


@pytest.fixture
def small_sets(trained, trained_copy, tmp_path):
    """Overrides for a private workspace with four rows of dev and of test."""
    manifests = {
        split: write_manifest(tmp_path / f"{split}.json", rows_of(trained, split, 4))
        for split in ("dev", "test")
    }
    return [f"root={trained_copy}", *(f"corpus.{name}={path}" for name, path in manifests.items())]


def test_greedy_transcripts_are_stock_nemos_and_are_scored_against_the_manifest(
    cli, trained, trained_copy
):
    from asrflow.acoustic.model.model import AcousticModel

    shutil.rmtree(trained_copy / "artifacts" / "evaluate", ignore_errors=True)
    result = cli("evaluate", f"root={trained_copy}", "--json")
    stage, rows = result.json["evaluate"], rows_of(trained, "test")
    found = records(stage)
    stock = AcousticModel.restore(trained.train.path / "model.nemo").nemo.transcribe(
        [record["audio_filepath"] for record in found], verbose=False
    )
    assert [record["pred_text"] for record in found] == [hypothesis.text for hypothesis in stock]
    assert [record["text"] for record in found] == [row.text for row in rows]
    counts = count_errors([row.text for row in rows], [hypothesis.text for hypothesis in stock])
    scores = stage["metrics"]["test"]
    assert counts.as_json().items() <= scores.items()
    assert scores["wer_interval"][0] <= counts.wer <= scores["wer_interval"][1]
    assert stage["metrics"]["dev"]["wer"] == pytest.approx(trained.train.metrics["val_wer"])
    assert all(part in result.err for part in ("by speaker", "recognised as", found[0]["text"]))
    assert "NeMo" not in result.err

    written = Path(stage["path"]) / "test.jsonl"
    assert cli("score", written, written, "--json").json["errors"] == counts.errors


@pytest.mark.slow
def test_neither_batches_nor_order_change_a_transcript(cli, trained, small_sets, tmp_path):
    settings = [*small_sets, *FEW_WEIGHTS, "decoding.lm_weight=1"]
    together = cli("evaluate", *settings, "--json").json["evaluate"]
    write_manifest(tmp_path / "test.json", rows_of(trained, "test", 4)[::-1])
    alone = cli("evaluate", *settings, "decoding.batch_seconds=0.1", "--json").json["evaluate"]
    assert not alone["reused"]
    for key in ("pred_text", "greedy_text"):
        assert [r[key] for r in records(alone)][::-1] == [r[key] for r in records(together)]
    assert alone["metrics"] == together["metrics"]


def test_the_lm_is_tuned_on_dev_and_shown_beside_greedy(cli, small_sets, monkeypatch):
    make_models_misspell(monkeypatch)
    result = cli("evaluate", *small_sets, *FEW_WEIGHTS, "decoding.lm_weight=[0.7,50]", "--json")
    stage = result.json["evaluate"]
    metrics, tried = stage["metrics"], read_json(Path(stage["path"]) / "tuning.json")
    assert [row["lm_weight"] for row in tried] == [0, 0.7, 50]
    assert metrics["decoding"]["lm_weight"] == 0.7
    assert metrics["dev"]["errors"] == min(row["errors"] for row in tried)
    assert metrics["dev"]["greedy"]["errors"] == tried[0]["errors"]
    assert metrics["test"]["wer"] < metrics["test"]["greedy"]["wer"]
    assert "test, greedy" in result.err
    assert "test, with LM" in result.err


def test_an_lm_that_harms_dev_is_not_used(cli, small_sets):
    harmful = ("decoding=beam_lm", "decoding.lm_weight=0", "decoding.insertion_bonus=[30,40]")
    metrics = cli("evaluate", *small_sets, *harmful, "--json").json["evaluate"]["metrics"]
    assert metrics["decoding"] == {
        "strategy": "beam_lm",
        "lm_weight": 0,
        "insertion_bonus": 0,
        "beam_size": 16,
    }
    assert metrics["test"]["errors"] == metrics["test"]["greedy"]["errors"]


def test_each_test_file_has_its_score_and_broken_rows_are_counted(
    cli, trained, small_sets, tmp_path
):
    rows = rows_of(trained, "test", 6)
    first = write_manifest(tmp_path / "clean.json", rows[:3])
    second = write_manifest(tmp_path / "other.json", rows[3:], text="ÿÿ ÿ")
    with second.open("a") as file:
        file.write('{"audio_filepath": "gone.wav", "text": "weg"}\n')
    sets = (f"corpus.test=[{first},{second}]", "corpus.max_bad_fraction=0.5")
    result = cli("evaluate", *small_sets[:2], *sets, "--json")
    scores = result.json["evaluate"]["metrics"]["test"]
    assert (scores["rows"], scores["rows_left_out"]) == (6, 1)
    # Letters that the tokenizer lacks stay in the reference.
    assert scores["by_source"]["other"]["characters"] == 3 * len("ÿÿ ÿ")
    assert scores["by_source"]["clean"]["wer"] < 1 <= scores["by_source"]["other"]["wer"]
    assert "1 of 7 test rows could not be used" in result.err


def test_lm_has_the_training_text_and_further_text_but_no_held_out_sentence(
    cli, trained, trained_copy, tmp_path
):
    plain = cli("lm", f"root={trained_copy}", "--json").json["lm"]
    held_out = [rows_of(trained, split, 1)[0].text.capitalize() + "!" for split in ("dev", "test")]
    further = tmp_path / "further.txt"
    further.write_text("\n".join(["Ein Xylophon 3/4.", *held_out]), encoding="utf-8")
    more = cli("lm", f"root={trained_copy}", f"lm.text={further}", "--json").json["lm"]

    assert plain["metrics"]["sentences"] == trained.merge.metrics["train"]["rows"]
    assert 1 < plain["metrics"]["perplexity"] < trained.tokenizer.metrics["vocab_size"] / 4
    assert more["metrics"]["sentences"] == plain["metrics"]["sentences"] + 1
    assert more["metrics"]["held_out_lines"] == 2
    assert more["metrics"]["unspelt"] == {"count": 1, "examples": ["3/4"]}
    assert "\tein xylophon\t" in (Path(more["path"]) / "words.arpa").read_text(encoding="utf-8")
    files = {path.name for path in Path(more["path"]).iterdir()}
    assert files == {"artifact.json", "tokens.arpa", "words.arpa", "unspellable.txt"}

    further.write_text("Ein Cello.")
    assert not cli("lm", f"root={trained_copy}", f"lm.text={further}", "--json").json["lm"][
        "reused"
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [("lm.text=absent.txt", "absent.txt is not a file"), ("lm.prune=[0,99999]", "but unigrams")],
)
def test_an_lm_that_cannot_be_built_is_explained(cli, trained_copy, override, message):
    result = cli("lm", f"root={trained_copy}", override)
    assert result.status == 2
    assert message in result.err


@pytest.fixture
def an4_with_lm(cli, an4_trained):
    arguments = (f"root={an4_trained.root}", "--from", an4_trained.train.key, "decoding=beam_lm")
    return cli("evaluate", *arguments, "--json").json["evaluate"]["metrics"]["test"]


@pytest.mark.acceptance
def test_the_lm_betters_greedy_decoding_on_an4_to_8_percent(an4_with_lm):
    assert an4_with_lm["words"] == 773
    assert an4_with_lm["wer"] <= 0.08
    assert an4_with_lm["wer"] < an4_with_lm["greedy"]["wer"]
