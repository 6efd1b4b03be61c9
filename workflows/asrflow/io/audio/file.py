"""What every decoder offers: the frames of an audio file, in blocks."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import chain, groupby

import numpy as np
import soxr
from numpy.typing import NDArray

Samples = NDArray[np.float32]
"""As [frames, channels]."""

TO_THE_END = 1 << 62
BLOCK_SECONDS = 5.0
_RECENT_SAMPLES = 60 * 2 * 48_000


class Fault(StrEnum):
    """What is wrong with a recording, worded to follow its name."""

    EMPTY = "holds no audio"
    NOT_AUDIO = "is damaged, or is not audio"
    CUT_SHORT = "is cut short or damaged"
    STALE_HEADER = "goes on past the length in its header"
    NOT_FINITE = "has NaN or infinite samples"


class AudioError(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


class AudioFile(ABC):
    rate: int
    channels: int
    stated_frames = 0
    """What the header says or suggests, if anything. The length of a file is what decodes."""
    fault: Fault | None = None
    """One that leaves the rest of the audio usable. Some show only once all is decoded."""
    is_pcm_16 = False
    is_plain = False
    """PCM in a WAV or FLAC file that any program reads right."""
    can_seek = False
    misleads_libsndfile = False
    edited_track: int | None = None
    """Once all is decoded: its number, if it is not the first, or had to be put on the clock."""

    _recent: deque[tuple[int, Samples]] | None = None
    """The blocks decoded last, with their starts, since one segment may overlap the one before."""
    _following: Iterator[Samples]

    def blocks(
        self, start: int = 0, frames: int = TO_THE_END, seconds: float = BLOCK_SECONDS
    ) -> Iterator[Samples]:
        """Blocks of at most `seconds`. With no exact way to seek, it decodes onwards to `start`."""
        if not self._recent or start < self._recent[0][0]:
            self._following = self._decode()
            self._recent = deque([(0, np.zeros((0, self.channels), np.float32))])
        end, size = start + frames, self.block_frames(seconds)
        for position, block in chain(list(self._recent), self._onwards(self._recent)):
            wanted = block[max(start - position, 0) : max(end - position, 0)]
            yield from (wanted[low : low + size] for low in range(0, len(wanted), size))
            if position + len(block) >= end:
                return

    def block_frames(self, seconds: float) -> int:
        return max(min(round(seconds * self.rate), (1 << 20) // self.channels), 1)

    def close(self) -> None:
        self._following, self._recent = iter(()), None

    def _onwards(self, recent: deque[tuple[int, Samples]]) -> Iterator[tuple[int, Samples]]:
        for block in self._following:
            position = recent[-1][0] + len(recent[-1][1])
            recent.append((position, block))
            while (position - recent[0][0]) * self.channels > _RECENT_SAMPLES:
                recent.popleft()
            yield position, block

    @abstractmethod
    def _decode(self) -> Iterator[Samples]:
        """All of the file, from its start."""


def conformed(blocks: Iterable[tuple[int, Samples]], rate: int, channels: int) -> Iterator[Samples]:
    """Blocks that each come with their own sample rate, at one rate and channel count."""
    for own_rate, run in groupby(blocks, lambda pair: pair[0]):
        resampler = None if own_rate == rate else soxr.ResampleStream(own_rate, rate, channels)
        for _, block in run:
            if block.shape[1] != channels:
                block = block.mean(axis=1, keepdims=True).repeat(channels, axis=1)
            yield resampler.resample_chunk(np.ascontiguousarray(block)) if resampler else block
        if resampler:
            yield resampler.resample_chunk(np.zeros((0, channels), np.float32), last=True)
