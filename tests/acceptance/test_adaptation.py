"""NVIDIA's Parakeets, adapted with the defaults. Each run takes half an hour of one core."""

import pytest

from tests.acceptance.test_parakeets import CTC, V3

pytestmark = pytest.mark.acceptance


@pytest.fixture
def adapt(asrflow, real_data):
    def scores(parent, corpus, *overrides):
        splits = [f"corpus.{s}={real_data / corpus / s}.json" for s in ("train", "dev", "test")]
        made = asrflow("train", f"init_from={parent}", *splits, *overrides)
        print(parent, corpus, made["evaluate"]["metrics"])
        return made["evaluate"]["metrics"]

    return scores


def plain(scores):
    return scores.get("plain", scores)


def test_ctc_learns_an_accent_and_keeps_what_it_knew(adapt, real_data):
    books = f"parent_domain.test={real_data}/librispeech/test.json"
    metrics = adapt(CTC, "accented", "text=en", books)
    assert metrics["test"]["wer"] <= 0.12
    assert metrics["parent_domain"]["wer"] <= metrics["parent_domain"]["parent"]["wer"] + 0.01


def test_v3_learns_an_accent(adapt):
    assert plain(adapt(V3, "accented", "text=en")["test"])["wer"] <= 0.105


def test_v3_learns_a_voice_and_still_writes_case_and_marks(adapt):
    test = adapt(V3, "german", "text=de")["test"]
    assert test["plain"]["wer"] <= 0.05
    assert test["wer"] <= 0.08


def test_ctc_learns_a_language(adapt, asrflow, real_data):
    assert adapt(CTC, "german", "text=de")["test"]["cer"] <= 0.15
    made = asrflow("evaluate", "decoding=beam_lm", f"lm.text={real_data}/text/de_tatoeba.txt")
    assert made["evaluate"]["metrics"]["test"]["wer"] <= 0.35


def test_v3_learns_a_script(adapt):
    assert adapt(V3, "persian", "text.language=fa")["test"]["cer"] <= 0.26
