"""Choosing weights and a beam on dev."""

from dataclasses import astuple

import pytest

from asrflow.acoustic.decoding.tuning import Tuning
from asrflow.acoustic.settings import DecodingSettings, SearchValues
from asrflow.config.compose import shipped_values
from asrflow.io.rows import Row

WORDS = 200


def tune(wrong_words, fallback=None, boosting=None, strategy="riva"):
    """The choice for 30 minutes of dev, and how many passes over it were made."""
    settings = DecodingSettings(**shipped_values(f"decoding/{strategy}")["decoding"])
    dev = [Row("", 0.0, 112.5, "a " * WORDS, {"audio_id": str(n)}) for n in range(16)]
    searched = set()

    def decode(rows, candidates):
        searched.update((id(row), values) for row in rows for values in candidates)
        return [["a " * (WORDS - wrong_words(values))] * len(rows) for values in candidates]

    tuning = Tuning(settings, decode, by_character=False)
    chosen = tuning.boost(dev, boosting) if boosting else tuning.choose(dev, fallback)
    return chosen, len(searched) / len(dev)


def test_the_best_of_24_pairs_takes_a_few_passes_and_the_beam_widens_while_it_helps():
    def wrong_words(values):
        distance = round(5 * abs(values.lm_weight - 1.2) + 3 * abs(values.insertion_bonus + 1))
        return 1 + distance + {64: 2, 128: 1, 256: 1, 512: 0}[values.beam_size]

    chosen, passes = tune(wrong_words)
    assert chosen == SearchValues(1.2, -1.0, 128)
    assert passes < 8


@pytest.mark.parametrize(("weight", "bonus"), [(3.875, 6.75), (0.125, -1.5)])
def test_the_search_goes_past_the_edge_of_the_grid_and_widens_the_beam(weight, bonus):
    def wrong_words(values):
        distance = 16 * abs(values.lm_weight - weight) + 4 * abs(values.insertion_bonus - bonus)
        return round(distance) + {16: 3, 48: 1, 128: 1}[values.beam_size]

    chosen, passes = tune(wrong_words, strategy="beam_lm")
    assert astuple(chosen) == pytest.approx((weight, bonus, 48, None), abs=0.001)
    assert passes < 12


@pytest.mark.parametrize(("cost", "weight"), [(0, 1), (8, 0.5), (900, 0.1)])
def test_boosting_is_as_strong_as_adds_few_errors(cost, weight):
    def wrong_words(values):
        return 100 + round(cost * values.boost_weight**2)

    chosen, _ = tune(wrong_words, boosting=SearchValues(1.0, 2.0, 64))
    assert chosen == SearchValues(1.0, 2.0, 64, weight)


def test_the_weights_nearest_to_zero_win_a_tie():
    assert tune(lambda values: 3)[0] == SearchValues(0.4, 0.0, 64)
    no_lm = SearchValues(0.0, 0.0, 64)
    assert tune(lambda values: 3, no_lm)[0] == no_lm
