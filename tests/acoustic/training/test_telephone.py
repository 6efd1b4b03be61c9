import gc
import multiprocessing

import numpy as np
import pytest

from asrflow.acoustic.training.data.augment import Augmenter
from asrflow.acoustic.training.data.telephone import CODECS, through_telephone
from asrflow.config.compose import compose_config
from asrflow.corpus.audio.bandwidth import bandwidth_of


def chord(samples, level=0.2):
    phase = 2 * np.pi * np.arange(samples) / 16_000
    return (level * sum(np.sin(hertz * phase) for hertz in (60, 500, 6000))).astype(np.float32)


@pytest.mark.parametrize("level", [0.2, 2])
@pytest.mark.parametrize("codec", CODECS)
def test_a_call_keeps_the_length_and_the_voice_band_alone(codec, level):
    heard = through_telephone(chord(16_000, level), codec)
    assert (heard.dtype, len(heard)) == (np.float32, 16_000)
    amplitudes = np.abs(np.fft.rfft(heard)) / 8000 / level
    assert amplitudes[500] == pytest.approx(1, abs=0.3)
    assert max(amplitudes[60], amplitudes[6000]) < 0.05
    for samples in (161, 1601):
        assert len(through_telephone(chord(samples, 0), codec)) == samples


def test_a_worker_that_is_forked_after_a_call_does_not_hang():
    worker = multiprocessing.get_context("fork").Process(target=gc.collect)
    gc.disable()
    try:
        through_telephone(chord(1600), CODECS[-1])
        worker.start()
    finally:
        gc.enable()
    worker.join(30)
    worker.kill()
    assert worker.exitcode == 0


def test_the_seed_decides_which_rows_are_calls_and_the_others_stay_as_they_were():
    off, on = (
        compose_config(["augment.speeds=[1.0]", f"augment.telephone_probability={share}"]).augment
        for share in (0, 0.5)
    )
    assert "telephone_probability" not in off.keyed()
    assert on.keyed() == off.keyed() | {"telephone_probability": 0.5}

    def rows(settings, seeds):
        apply = Augmenter(settings).apply
        return {seed: apply(chord(8000), 1, 0, np.random.default_rng(seed)) for seed in seeds}

    plain, mixed, again = rows(off, range(20)), rows(on, range(20)), rows(on, range(19, -1, -1))
    assert all(np.array_equal(mixed[seed], again[seed]) for seed in mixed)
    calls = {seed for seed in mixed if not np.array_equal(mixed[seed], plain[seed])}
    assert 5 <= len(calls) <= 15
    assert all(bandwidth_of(mixed[seed]) < 4500 < bandwidth_of(plain[seed]) for seed in calls)
