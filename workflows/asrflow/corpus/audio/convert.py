"""Turning any clip into 16 kHz mono FLAC."""

import io
import shutil
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from asrflow.base.errors import UserError
from asrflow.base.manifest import SAMPLE_RATE
from asrflow.corpus.records import Broken, Clip

# Speech takes about 0.55 of its PCM size as FLAC; noisy speech takes more.
_FLAC_BYTES_PER_SECOND = 0.75 * 2 * SAMPLE_RATE
_BYTES_PER_FILE = 4096
_DECODER_SLACK_SECONDS = 0.1


class BrokenAudioError(Exception):
    """A fault that a header-only check could not see."""

    def __init__(self, reason: Broken) -> None:
        super().__init__(reason)
        self.reason = reason


def as_flac(clip: Clip) -> bytes:
    samples = _read(clip)
    if clip.frames - len(samples) > _DECODER_SLACK_SECONDS * clip.rate or not len(samples):
        raise BrokenAudioError(Broken.CUT_SHORT)
    if not np.isfinite(samples).all():
        raise BrokenAudioError(Broken.NOT_FINITE)
    mono = samples.mean(axis=1) if clip.channel is None else samples[:, clip.channel]
    if clip.rate != SAMPLE_RATE:
        mono = soxr.resample(np.ascontiguousarray(mono), clip.rate, SAMPLE_RATE)
    pcm = np.zeros(round(clip.frames * SAMPLE_RATE / clip.rate), np.int16)
    # Resampling can overshoot and float files can hold any scale: turn down, do not clip.
    gain = 32768 / max(1.0, float(np.abs(mono).max(initial=0)))
    pcm[: len(mono)] = np.rint(mono[: len(pcm)] * gain).clip(-32768, 32767)
    buffer = io.BytesIO()
    soundfile.write(buffer, pcm, SAMPLE_RATE, "PCM_16", format="FLAC")
    return buffer.getvalue()


def _read(clip: Clip) -> NDArray[np.float32]:
    try:
        with soundfile.SoundFile(clip.path) as sound:
            if clip.start:
                sound.seek(clip.start)
            return sound.read(clip.frames, "float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        is_there = Path(clip.path).exists()
        raise BrokenAudioError(Broken.CUT_SHORT if is_there else Broken.MISSING) from error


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
