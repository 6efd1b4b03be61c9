"""Turning any clip into 16 kHz mono FLAC."""

import io
import os
import shutil
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile
import soxr

from asrflow.base.errors import UserError
from asrflow.base.rows import SAMPLE_RATE
from asrflow.corpus.audio.containers import (
    ContainerError,
    ContainerReader,
    Samples,
    container_format,
)
from asrflow.corpus.audio.facts import stamp
from asrflow.corpus.records import Broken

# Speech takes about 0.55 of its PCM size as FLAC; noisy speech takes more.
_FLAC_BYTES_PER_SECOND = 0.75 * 2 * SAMPLE_RATE
_BYTES_PER_FILE = 4096
_DECODER_SLACK_SECONDS = 0.1


class BrokenAudioError(Exception):
    """A fault that a header-only check could not see."""

    def __init__(self, reason: Broken) -> None:
        super().__init__(reason)
        self.reason = reason


def as_flac(path: str, offset: float, duration: float, channel: int | None) -> bytes:
    """Exactly `duration` seconds, from one channel or from the mean of all."""
    pcm = np.zeros(round(duration * SAMPLE_RATE), np.int16)
    samples, rate = _read(path, offset, len(pcm) / SAMPLE_RATE)
    if duration - len(samples) / rate > _DECODER_SLACK_SECONDS or not len(samples):
        raise BrokenAudioError(Broken.CUT_SHORT)
    if not np.isfinite(samples).all():
        raise BrokenAudioError(Broken.NOT_FINITE)
    mono = samples.mean(axis=1) if channel is None else samples[:, channel]
    if rate != SAMPLE_RATE:
        mono = soxr.resample(np.ascontiguousarray(mono), rate, SAMPLE_RATE)
    # Resampling can overshoot and float files can hold any scale: turn down, do not clip.
    gain = 32768 / max(1.0, float(np.abs(mono).max(initial=0)))
    pcm[: len(mono)] = np.rint(mono[: len(pcm)] * gain).clip(-32768, 32767)
    buffer = io.BytesIO()
    soundfile.write(buffer, pcm, SAMPLE_RATE, "PCM_16", format="FLAC")
    return buffer.getvalue()


def _read(path: str, offset: float, duration: float) -> tuple[Samples, int]:
    try:
        with open(path, "rb") as file:
            container = container_format(file.read(16))
        if container:
            reader = _container_reader(path, container, stamp(path), os.getpid())
            rate = reader.rate
            return reader.read(round(offset * rate), round(duration * rate)), rate
        with soundfile.SoundFile(path) as sound:
            rate = sound.samplerate
            if offset:
                sound.seek(round(offset * rate))
            return sound.read(round(duration * rate), "float32", always_2d=True), rate
    except OSError as error:
        # Not the row's fault, and it may pass: a merge without the row would be kept for good.
        raise UserError(
            f"{path} was checked but cannot be read now ({error.strerror}). Run the command again."
        ) from error
    except (soundfile.LibsndfileError, ContainerError) as error:
        raise BrokenAudioError(Broken.CUT_SHORT) from error


@lru_cache(maxsize=1)
def _container_reader(path: str, format: str, _stamp: int, _process: int) -> ContainerReader:
    """Kept for the next segment of the same unchanged file, and never shared with a fork."""
    return ContainerReader(path, format)


def require_space(folder: Path, clips: int, seconds: float) -> None:
    """Refuse at once what would otherwise fill the disk hours later."""
    needed = seconds * _FLAC_BYTES_PER_SECOND + clips * _BYTES_PER_FILE
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"not enough disk space: {clips:,} clips ({seconds / 3600:,.2f} h) need about "
            f"{_size(needed)} as 16 kHz FLAC, and {folder} has {_size(free)} free. "
            "Free some space, or set root= to a larger disk."
        )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
