"""Audio of any length, rate and channel count, as a stream of 16 kHz mono blocks."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from asrflow.base.console import warn
from asrflow.base.rows import SAMPLE_RATE
from asrflow.corpus.audio.containers import ContainerError, container_format, decode_container
from asrflow.corpus.audio.headers import parse_header

_BLOCK_SECONDS = 5
_HEADER_BYTES = 4096

Samples = NDArray[np.float32]


class UnreadableAudioError(Exception):
    """Says what is wrong with one recording; the others are not affected."""


@dataclass(frozen=True)
class Recording:
    """A file, or a segment of one. With no `channel`, counted from 0, all are mixed."""

    path: str
    offset: float | None = None
    duration: float | None = None
    channel: int | None = None

    def stated_seconds(self) -> float:
        """The length without decoding anything, or 0 where that does not tell."""
        try:
            self._head()
            return self.duration or soundfile.info(os.fsencode(self.path)).duration
        except (UnreadableAudioError, soundfile.LibsndfileError, TypeError):
            return 0.0

    def warn_if_cut_short(self) -> None:
        header = parse_header(self._head(), os.path.getsize(self.path))
        if header and header.cut_short:
            warn(f"{self.path} is cut short; the part that is there is transcribed.")

    def blocks(self) -> Iterator[Samples]:
        resampler, is_empty = None, True
        for rate, block in self._segment():
            if not np.isfinite(block).all():
                raise UnreadableAudioError("it has NaN or infinite samples")
            if rate != SAMPLE_RATE and resampler is None:
                resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1)
            if self.channel is not None:
                if not 0 <= self.channel < block.shape[1]:
                    raise UnreadableAudioError(f"it has no channel {self.channel}")
                block = block[:, [self.channel]]
            mono, is_empty = block.mean(axis=1), False
            yield resampler.resample_chunk(mono) if resampler else mono
        if is_empty:
            after = f" after {self.offset:g} s" if self.offset else ""
            raise UnreadableAudioError(f"it holds no audio{after}")
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

    def _segment(self) -> Iterator[tuple[int, Samples]]:
        """Blocks of [frames, channels], each with the file's sample rate."""
        container = container_format(self._head())
        try:
            if container:
                yield from self._from_container(container)
            else:
                yield from self._from_sound_file()
        except ContainerError as error:
            raise UnreadableAudioError("it is damaged, or has no audio stream") from error
        # soundfile raises TypeError for a .raw file, which has no header to give its rate.
        except (soundfile.LibsndfileError, TypeError) as error:
            reason = getattr(error, "error_string", "no header").rstrip(".")
            raise UnreadableAudioError(f"it is damaged, or is not audio ({reason})") from error

    def _from_sound_file(self) -> Iterator[tuple[int, Samples]]:
        with soundfile.SoundFile(os.fsencode(self.path)) as sound:
            start, end = self._span(sound.samplerate)
            if start:
                sound.seek(min(start, sound.frames))
            size = _BLOCK_SECONDS * sound.samplerate
            while len(block := sound.read(min(end - start, size), "float32", always_2d=True)):
                start += len(block)
                yield sound.samplerate, block

    def _from_container(self, container: str) -> Iterator[tuple[int, Samples]]:
        position = 0
        for rate, block in decode_container(self.path, container):
            start, end = self._span(rate)
            if position >= end:
                return
            if len(wanted := block[max(0, start - position) : end - position]):
                yield rate, wanted
            position += len(block)

    def _span(self, rate: int) -> tuple[int, int]:
        start = round((self.offset or 0) * rate)
        return start, 2**62 if self.duration is None else start + round(self.duration * rate)

    def _head(self) -> bytes:
        if not os.path.isfile(self.path):
            is_there = os.path.exists(self.path)
            raise UnreadableAudioError("it is not a file" if is_there else "there is no such file")
        try:
            with open(self.path, "rb") as file:
                return file.read(_HEADER_BYTES)
        except OSError as error:
            raise UnreadableAudioError(str(error.strerror).lower()) from error
