"""Choosing weights and a beam on dev."""

from asrflow.acoustic.decoding.tuning import Tuning
from asrflow.acoustic.settings import DecodingSettings, SearchValues
from asrflow.config.compose import shipped_values
from asrflow.io.rows import Row

WORDS = 20


def tune(wrong_words, fallback=None):
    """The choice for 30 minutes of dev, and how many passes over it were made."""
    settings = DecodingSettings(**shipped_values("decoding/riva")["decoding"])
    dev = [Row("", 0.0, 112.5, "a " * WORDS, {"audio_id": str(n)}) for n in range(16)]
    searched = set()

    def decode(rows, candidates):
        searched.update((id(row), values) for row in rows for values in candidates)
        return [["a " * (WORDS - wrong_words(values))] * len(rows) for values in candidates]

    chosen = Tuning(settings, decode, by_character=False).choose(dev, fallback)
    return chosen, len(searched) / len(dev)


def test_the_best_of_24_pairs_takes_a_few_passes_and_the_beam_widens_while_it_helps():
    def wrong_words(values):
        distance = round(5 * abs(values.lm_weight - 1.2) + 3 * abs(values.insertion_bonus + 1))
        return 1 + distance + {64: 2, 128: 1, 256: 1, 512: 0}[values.beam_size]

    chosen, passes = tune(wrong_words)
    assert chosen == SearchValues(1.2, -1.0, 128)
    assert passes < 8


def test_the_weights_nearest_to_zero_win_a_tie():
    assert tune(lambda values: 3)[0] == SearchValues(0.4, 0.0, 64)
    no_lm = SearchValues(0.0, 0.0, 64)
    assert tune(lambda values: 3, no_lm)[0] == no_lm
