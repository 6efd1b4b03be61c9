"""Riva's decoder and boosting, on LibriSpeech with an LM from the books.

ASRFLOW_TEST_LIBRISPEECH_WORKSPACE names a workspace whose newest model was trained on it.
"""

import os
import random

import pytest

from asrflow.api import Workspace
from asrflow.pipeline.evaluations import scored_rows

pytestmark = pytest.mark.acceptance


@pytest.fixture(scope="module")
def evaluate(real_data):
    if not (root := os.environ.get("ASRFLOW_TEST_LIBRISPEECH_WORKSPACE")):
        pytest.skip("set ASRFLOW_TEST_LIBRISPEECH_WORKSPACE to a workspace with a trained model")
    books = real_data / "text" / "en_books.txt.gz"
    return lambda *overrides: Workspace(root).evaluate(f"lm.text={books}", *overrides)


def words_of(arpa):
    with arpa.open(encoding="utf-8") as file:
        lines = iter(file.readline, "\\2-grams:\n")
        return {line.split()[1] for line in lines if "\t" in line}


def test_rivas_decoder_is_within_3_points_of_nemos(evaluate):
    nemo, riva = (evaluate(f"decoding={name}")["evaluate"].metrics for name in ("beam_lm", "riva"))
    for metrics in (nemo, riva):
        print(metrics["decoding"], metrics["test"]["wer"], metrics["test"]["greedy"]["wer"])
    assert riva["test"]["wer"] <= nemo["test"]["wer"] + 0.03


def boosted(evaluate, search, words, folder):
    """The test scores without boosting and with it, after the same tuning."""
    (folder / "boost.txt").write_text("\n".join(words))
    tuned = evaluate(search)["evaluate"].metrics["decoding"]
    # Boosting leaves these as they are, so they need not be tuned again.
    fixed = [
        f"decoding.{key}={tuned[key]}" for key in ("lm_weight", "insertion_bonus", "beam_size")
    ]
    made = evaluate(search, *fixed, f"decoding.boost={folder / 'boost.txt'}")["evaluate"].metrics
    before, after = made["test"]["unboosted"], made["test"]
    print(made["decoding"], before["boost"], before["wer"], after["boost"], after["wer"])
    return before, after


def said_in(made, split):
    return {word for row in scored_rows(made["evaluate"], split) for word in row["text"].split()}


@pytest.mark.parametrize("search", ["decoding=beam_lm", "decoding=riva"])
def test_100_rare_words_gain_25_points_of_recall_and_no_errors(evaluate, tmp_path, search):
    plain = evaluate(search)
    rare = said_in(plain, "test") - words_of(plain["lm"].path / "words.arpa")
    before, after = boosted(evaluate, search, random.Random(0).sample(sorted(rare), 100), tmp_path)
    assert after["boost"]["recall"] >= before["boost"]["recall"] + 0.25
    assert after["wer"] <= before["wer"]


@pytest.mark.parametrize("search", ["decoding=beam_lm", "decoding=riva"])
def test_1000_words_that_nobody_says_add_at_most_5_percent_of_errors(evaluate, tmp_path, search):
    plain = evaluate(search)
    known = filter(str.isalpha, words_of(plain["lm"].path / "words.arpa"))
    unsaid = set(known) - said_in(plain, "dev") - said_in(plain, "test")
    words = random.Random(0).sample(sorted(unsaid), 1000)
    before, after = boosted(evaluate, search, words, tmp_path)
    assert after["wer"] <= 1.05 * before["wer"]
