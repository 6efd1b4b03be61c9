"""Any segment of any audio file as 16 kHz mono, in blocks, so that its length costs no memory."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import soundfile
from numpy.typing import NDArray

from asrflow.io.audio.file import AudioError, Fault, Samples, conformed
from asrflow.io.audio.formats import SAMPLE_RATE, is_ready
from asrflow.io.audio.libsndfile import is_plain_pcm
from asrflow.io.audio.opening import open_audio

Mono = NDArray[np.float32]

_DECODER_SLACK_SECONDS = 0.1
_LONGEST_HELD_SECONDS = 120
_CANCELLED = 10 ** (-6 / 10)


class MixMeter:
    """Finds whether the channels that it has seen cancel, as wrongly wired ones do."""

    def __init__(self, channels: int) -> None:
        self._products = np.zeros((channels, channels))

    def add(self, block: Samples) -> None:
        if block.shape[1] > 1 and len(block):
            rows = np.ascontiguousarray(block.T, np.float64)
            rows -= rows.mean(axis=1, keepdims=True)
            self._products += rows @ rows.T

    def lone_channel(self) -> int | None:
        """The channel to use in place of the mix. Unrelated channels add up to their energies."""
        energies = self._products.diagonal()
        if self._products.sum() >= _CANCELLED * energies.sum():
            return None
        return int(np.argmax(energies >= energies.max() / 2))


def finite(blocks: Iterable[Samples]) -> Iterator[Samples]:
    for block in blocks:
        if not np.isfinite(block).all():
            raise AudioError(Fault.NOT_FINITE)
        yield block


def one_channel(block: Samples, channel: int | None) -> Mono:
    """With no `channel`, the mean of all."""
    return block.mean(axis=1) if channel is None and block.shape[1] > 1 else block[:, channel or 0]


def as_mono(blocks: Iterable[Samples], rate: int, channel: int | None) -> Iterator[Mono]:
    columns = ((rate, one_channel(block, channel)[:, None]) for block in finite(blocks))
    return (block[:, 0] for block in conformed(columns, SAMPLE_RATE, 1))


def as_pcm(
    path: str, offset: float, duration: float, channel: int | None
) -> Iterator[NDArray[np.int16]]:
    """Exactly `duration` seconds. A long clip is decoded twice, the first time for its peak."""

    def decode() -> Iterator[Mono]:
        with open_audio(path) as audio:
            start, frames = round(offset * audio.rate), round(total / SAMPLE_RATE * audio.rate)
            yield from as_mono(audio.blocks(start, frames), audio.rate, channel)

    total = left = round(duration * SAMPLE_RATE)
    held = list(decode()) if duration <= _LONGEST_HELD_SECONDS else None
    # Resampling can overshoot and float files can hold any scale: turn down, do not clip.
    peaks = [float(np.abs(block).max(initial=0)) for block in held or decode()]
    gain = 32768 / max([1.0, *peaks])
    for block in held or decode():
        yield np.rint(block[:left] * gain).clip(-32768, 32767).astype(np.int16)
        left = max(left - len(block), 0)
    if not peaks or left > _DECODER_SLACK_SECONDS * SAMPLE_RATE:
        raise AudioError(Fault.CUT_SHORT)
    yield np.zeros(left, np.int16)


def load_clip(path: str, offset: float, duration: float, channel: int | None) -> Mono:
    """The samples as they are, from a file that is ready, and as they would be converted if not."""
    start, frames = round(offset * SAMPLE_RATE), round(duration * SAMPLE_RATE)
    with (
        suppress(soundfile.LibsndfileError, TypeError),
        soundfile.SoundFile(os.fsencode(path)) as sound,
    ):
        if is_plain_pcm(sound) and is_ready(path, sound.samplerate, sound.channels):
            sound.seek(start)
            # The start and the length may both have been rounded up.
            if len(samples := sound.read(frames, "float32")) >= frames - 1:
                return samples
    return np.concatenate(list(as_pcm(path, offset, duration, channel))) / np.float32(32768)
