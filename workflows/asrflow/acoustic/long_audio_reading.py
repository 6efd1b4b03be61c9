"""Audio of any length, rate and channel count, as a stream of 16 kHz mono blocks."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from asrflow.base.console import warn
from asrflow.base.manifest import SAMPLE_RATE
from asrflow.corpus.audio.headers import parse_header

_BLOCK_SECONDS = 5
_HEADER_BYTES = 4096


class UnreadableAudioError(Exception):
    """Says what is wrong with one recording; the others are not affected."""


@dataclass(frozen=True)
class Recording:
    """A file, or a segment of one."""

    path: str
    offset: float | None = None
    duration: float | None = None

    def seconds(self) -> float:
        """The length that the header gives, or 0 where it cannot be read."""
        try:
            with self._open() as sound:
                return self._span(sound)[1] / sound.samplerate
        except UnreadableAudioError:
            return 0.0

    def blocks(self) -> Iterator[NDArray[np.float32]]:
        with self._open() as sound:
            self._warn_if_cut_short()
            rate = sound.samplerate
            resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1) if rate != SAMPLE_RATE else None
            for block in self._mono_blocks(sound):
                yield resampler.resample_chunk(block) if resampler else block
            if resampler:
                yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

    def _mono_blocks(self, sound: soundfile.SoundFile) -> Iterator[NDArray[np.float32]]:
        start, left = self._span(sound)
        try:
            if start:
                sound.seek(start)
            size = _BLOCK_SECONDS * sound.samplerate
            while len(block := sound.read(min(left, size), "float32", always_2d=True)):
                if not np.isfinite(block).all():
                    raise UnreadableAudioError("it has NaN or infinite samples")
                left -= len(block)
                yield block.mean(axis=1)
        except soundfile.LibsndfileError as error:
            raise UnreadableAudioError(f"it is damaged ({error.error_string})") from error

    def _span(self, sound: soundfile.SoundFile) -> tuple[int, int]:
        start = round((self.offset or 0) * sound.samplerate)
        if start >= sound.frames:
            after = f" after {self.offset:g} s" if self.offset else ""
            raise UnreadableAudioError(f"it holds no audio{after}")
        wanted = sound.frames if self.duration is None else round(self.duration * sound.samplerate)
        return start, min(wanted, sound.frames - start)

    def _open(self) -> soundfile.SoundFile:
        if not os.path.isfile(self.path):
            raise UnreadableAudioError("there is no such file")
        try:
            return soundfile.SoundFile(os.fsencode(self.path))
        except (soundfile.LibsndfileError, TypeError) as error:
            reason = getattr(error, "error_string", "it has no header").rstrip(".")
            raise UnreadableAudioError(
                f"{reason}; WAV, FLAC, MP3 and Ogg can be read, and ffmpeg converts others"
            ) from error

    def _warn_if_cut_short(self) -> None:
        with open(self.path, "rb") as file:
            header = parse_header(file.read(_HEADER_BYTES), os.path.getsize(self.path))
        if header and header.cut_short:
            warn(f"{self.path} is cut short; the part that is there is transcribed.")
