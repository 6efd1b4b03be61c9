"""Changes to the waveform that training sees."""

from dataclasses import replace

import numpy as np
import soxr

from asrflow.acoustic.settings import AugmentSettings
from asrflow.io.rows import SAMPLE_RATE, Audio, read_rows


class Augmenter:
    def __init__(self, settings: AugmentSettings) -> None:
        self._settings = settings
        self._noises = list(read_rows(settings.noise_manifest)) if settings.noise_manifest else []

    def draw_delay(self, rng: np.random.Generator) -> int:
        return int(rng.uniform(0, self._settings.max_delay_seconds) * SAMPLE_RATE)

    def apply(self, audio: Audio, speed: float, delay: int, rng: np.random.Generator) -> Audio:
        settings = self._settings
        if speed != 1:
            audio = soxr.resample(audio, SAMPLE_RATE * speed, SAMPLE_RATE, "MQ")
        gain = np.float32(10 ** (rng.uniform(*settings.gain_db) / 20))
        audio = gain * np.pad(audio, (delay, 0), "reflect")
        if self._noises and rng.random() < settings.noise_probability:
            audio = self._with_noise(audio, rng)
        # Drawn last, so that the other changes are the same with and without it.
        if settings.telephone_probability and rng.random() < settings.telephone_probability:
            from asrflow.acoustic.training.data.telephone import CODECS, through_telephone

            return through_telephone(audio, CODECS[rng.integers(len(CODECS))])
        return audio

    def _with_noise(self, audio: Audio, rng: np.random.Generator) -> Audio:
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
