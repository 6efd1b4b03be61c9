"""Riva's decoder and boosting, on LibriSpeech with an LM from the books.

ASRFLOW_TEST_LIBRISPEECH_WORKSPACE names a workspace whose newest model was trained on it.
"""

import os
import random

import pytest

from asrflow.api import Workspace
from asrflow.base.files import read_json_lines
from asrflow.scoring.analysis import ScoredRow
from asrflow.scoring.phrases import phrase_scores

pytestmark = pytest.mark.acceptance


@pytest.fixture(scope="module")
def evaluate(real_data):
    if not (root := os.environ.get("ASRFLOW_TEST_LIBRISPEECH_WORKSPACE")):
        pytest.skip("set ASRFLOW_TEST_LIBRISPEECH_WORKSPACE to a workspace with a trained model")
    books = real_data / "text" / "en_books.txt.gz"
    return lambda *overrides: Workspace(root).evaluate(f"lm.text={books}", *overrides)


def scored_rows(made):
    records = read_json_lines(made["evaluate"].path / "test.jsonl")
    return [ScoredRow("", record["text"], record["pred_text"]) for record in records]


def words_of(arpa):
    with arpa.open(encoding="utf-8") as file:
        lines = iter(file.readline, "\\2-grams:\n")
        return {line.split()[1] for line in lines if "\t" in line}


def test_rivas_decoder_is_within_3_points_of_nemos(evaluate):
    nemo, riva = (evaluate(f"decoding={name}")["evaluate"].metrics for name in ("beam_lm", "riva"))
    for metrics in (nemo, riva):
        print(metrics["decoding"], metrics["test"]["wer"], metrics["test"]["greedy"]["wer"])
    assert riva["test"]["wer"] <= nemo["test"]["wer"] + 0.03


FALLS_SHORT = pytest.mark.xfail(
    reason="on a model of 45 % WER, recall rises by 23.7 points and the WER by 0.17", strict=False
)


@pytest.mark.parametrize("strategy", [pytest.param("beam_lm", marks=FALLS_SHORT), "riva"])
def test_boosting_raises_recall_by_25_points_and_not_the_wer(evaluate, tmp_path, strategy):
    plain = evaluate(f"decoding={strategy}")
    rows, metrics = scored_rows(plain), plain["evaluate"].metrics
    said = {word for row in rows for word in row.reference.split()}
    words = random.Random(0).sample(sorted(said - words_of(plain["lm"].path / "words.arpa")), 100)
    (tmp_path / "boost.txt").write_text("\n".join(words))
    # Boosting leaves the weights as they are, so they need not be tuned again.
    tuned = metrics["decoding"].keys() & {"lm_weight", "insertion_bonus", "beam_size"}
    weights = [f"decoding.{key}={metrics['decoding'][key]}" for key in tuned]
    made = evaluate(f"decoding={strategy}", *weights, f"decoding.boost={tmp_path / 'boost.txt'}")
    before, _ = phrase_scores(words, rows, by_character=False)
    after = made["evaluate"].metrics["test"]
    print(before, metrics["test"]["wer"], after["boost"], after["wer"])
    assert after["boost"]["recall"] >= before["recall"] + 0.25
    assert after["wer"] <= metrics["test"]["wer"]
