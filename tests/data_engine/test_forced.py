"""The forced path, and the score of a text."""

from itertools import groupby, product

import numpy as np
import pytest

from asrflow.data_engine.audit import Auditor, choose_min_score
from asrflow.data_engine.forced import NO_DETOURS, SpeltWord, forced_path
from asrflow.data_engine.matcher import Matcher, text_of
from tests.data_engine.made_up import LetterModel, Speech, recogniser_of, sentences


@pytest.mark.parametrize("spelling", [[], [[0]], [[0, 0]], [[0], [0, 1]], [[0, 1], [0], [1]]])
def test_the_path_is_the_cheapest_of_all_that_spell_the_text(spelling):
    costs = np.random.default_rng(1).uniform(0, 5, (6, 3)).astype(np.float16)
    wanted = [label for word in spelling for label in word]
    cheapest = min(
        costs[np.arange(6), labels].sum(dtype=float)
        for labels in product(range(3), repeat=6)
        if [label for label, _ in groupby(labels) if label != 2] == wanted
    )
    path = forced_path(costs, [SpeltWord("", ids) for ids in spelling], NO_DETOURS)
    assert path.costs.sum() == pytest.approx(cheapest)


def score(log_probs, text, model=None):
    matcher = Matcher(model or LetterModel())
    return Auditor(recogniser_of(matcher.model)).score(matcher.costs([log_probs])[0], text)


def test_a_text_scores_by_how_well_it_fits():
    said = Speech().say(["one two six ten"]).log_probs()
    assert score(said, "one two six ten") == 1
    assert 1 > score(said, "one two 6 ten") > 0.9
    assert 1 > score(said, "one too six ten") > 0.9
    for wrong in ("one two", "one two six ten and more", "milk and gray hulks"):
        assert score(said, wrong) < 0.7
    assert score(said, "") == score(said, "too long " * 20) == 0
    silence = Speech().say([""]).log_probs()
    assert (score(silence, ""), score(silence, "one")) == (1, 0)


def test_a_models_capitals_and_punctuation_cost_nothing():
    model = LetterModel("abcAB,.")
    assert score(Speech(model).say(["Abc, Ba."]).log_probs(), "abc ba", model) == 1


def test_a_script_without_spaces_is_cut_into_tokens_and_joined_again():
    words = Matcher(LetterModel("日本語")).words("日本の語 日")
    assert [(word.text, bool(word.ids)) for word in words[1:3]] == [("本", True), ("の", False)]
    assert text_of(words) == "日本の語 日"


@pytest.mark.parametrize("errors", [0.02, 0.4])
def test_the_least_score_follows_the_models_strength(errors):
    texts = sentences(60)
    heard = Speech(errors=errors)
    ends = [len(heard.say([text]).labels) for text in texts]
    rows = np.split(heard.log_probs(), ends[:-1])
    halves = [" ".join(text.split()[: len(text.split()) // 2]) for text in texts[:6]]
    scores = [score(row, text) for row, text in zip(rows, halves + texts[6:], strict=True)]
    assert max(scores[:6]) < choose_min_score(scores) <= sorted(scores[6:])[1]
    mostly_wrong = scores[:6] * 20 + scores
    assert choose_min_score(mostly_wrong) > max(scores[:6])
