"""Changes to the waveform that training sees."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import soxr
from numpy.typing import NDArray

from asrflow.acoustic.settings import AugmentSettings
from asrflow.base.manifest import SAMPLE_RATE, read_rows

Audio = NDArray[np.float32]


def at_speed(audio: Audio, speed: float) -> Audio:
    return audio if speed == 1 else soxr.resample(audio, SAMPLE_RATE * speed, SAMPLE_RATE, "MQ")


class NoiseMixer:
    def __init__(self, manifest: Path, settings: AugmentSettings) -> None:
        self._noises = list(read_rows(manifest))
        self._settings = settings

    def mix(self, audio: Audio, rng: np.random.Generator) -> Audio:
        if rng.random() >= self._settings.noise_probability:
            return audio
        source = self._noises[rng.integers(len(self._noises))]
        duration = min(source.duration, len(audio) / SAMPLE_RATE)
        offset = source.offset + rng.uniform(0, source.duration - duration)
        noise = np.resize(
            replace(source, offset=offset, duration=duration).load_audio(), len(audio)
        )
        noise_power = np.mean(noise**2)
        if noise_power == 0:
            return audio
        snr = 10 ** (rng.uniform(*self._settings.noise_snr_db) / 10)
        return (audio + noise * np.sqrt(np.mean(audio**2) / noise_power / snr)).astype(np.float32)
