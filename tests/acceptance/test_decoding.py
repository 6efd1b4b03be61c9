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


@pytest.mark.parametrize(
    "search",
    [
        pytest.param(
            ["decoding=beam_lm"],
            marks=pytest.mark.xfail(reason="the default beam is too narrow for it", strict=True),
            id="default_beam",
        ),
        pytest.param(["decoding=beam_lm", "decoding.beam_size=48"], id="wide_beam"),
        pytest.param(["decoding=riva"], id="riva"),
    ],
)
def test_boosting_raises_recall_by_25_points_and_not_the_wer(evaluate, tmp_path, search):
    """Against the same search, with the same beam, and no boosting."""
    plain = evaluate(search[0])
    said = {word for row in scored_rows(plain["evaluate"], "test") for word in row["text"].split()}
    words = random.Random(0).sample(sorted(said - words_of(plain["lm"].path / "words.arpa")), 100)
    (tmp_path / "boost.txt").write_text("\n".join(words))
    # Boosting leaves the weights as they are, so they need not be tuned again.
    tuned = plain["evaluate"].metrics["decoding"]
    keys = tuned.keys() & {"lm_weight", "insertion_bonus", "beam_size"}
    weights = [f"decoding.{key}={tuned[key]}" for key in keys]
    made = evaluate(*weights, *search, f"decoding.boost={tmp_path / 'boost.txt'}")
    after = made["evaluate"].metrics["test"]
    before = after["unboosted"]
    print(before["boost"], before["wer"], after["boost"], after["wer"])
    assert after["boost"]["recall"] >= before["boost"]["recall"] + 0.25
    assert after["wer"] <= before["wer"]
