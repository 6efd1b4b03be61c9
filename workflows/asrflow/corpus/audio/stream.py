"""Audio of any length, rate and channel count, as a stream of 16 kHz mono blocks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache

from asrflow.base.console import warn
from asrflow.io.audio.extent import Extent
from asrflow.io.audio.file import TO_THE_END, AudioError, AudioFile
from asrflow.io.audio.mono import MixMeter, as_mono, finite
from asrflow.io.audio.opening import open_audio
from asrflow.io.rows import Audio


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
        """The length as far as a header tells it, or else 0."""
        with suppress(UnreadableAudioError), self._opened() as audio:
            return self.duration or audio.stated_frames / audio.rate
        return 0.0

    def blocks(self) -> Iterator[Audio]:
        """The samples that `merge` makes of the same row. A fault that it can bear is a warning."""
        is_empty = True
        with self._opened() as audio:
            channel = self._channel_of(audio)
            start = round((self.offset or 0) * audio.rate)
            frames = TO_THE_END if self.duration is None else round(self.duration * audio.rate)
            for block in as_mono(audio.blocks(start, frames), audio.rate, channel):
                is_empty = False
                yield block
            if audio.fault and not is_empty:
                _warn_once(Extent.of(self.path), f"{audio.fault}; what decodes is transcribed")
        if is_empty:
            after = f" after {self.offset:g} s" if self.offset else ""
            raise UnreadableAudioError(f"it holds no audio{after}")

    def _channel_of(self, audio: AudioFile) -> int | None:
        if self.channel is None:
            return _lone_channel(self.path, Extent.of(self.path)) if audio.channels > 1 else None
        if not 0 <= self.channel < audio.channels:
            raise UnreadableAudioError(f"it has no channel {self.channel}, counting from 0")
        return self.channel

    @contextmanager
    def _opened(self) -> Iterator[AudioFile]:
        if "\0" in self.path:
            raise UnreadableAudioError("there is no such file")
        try:
            with open_audio(self.path) as audio:
                yield audio
        except AudioError as error:
            raise UnreadableAudioError(f"it {error.fault}") from error
        except FileNotFoundError as error:
            raise UnreadableAudioError("there is no such file") from error
        except OSError as error:
            raise UnreadableAudioError(str(error.strerror).lower()) from error


@lru_cache(maxsize=4096)
def _lone_channel(path: str, extent: Extent) -> int | None:
    with open_audio(path) as audio:
        mix = MixMeter(audio.channels)
        with suppress(AudioError):  # The damage may lie outside the segment that is wanted.
            for block in finite(audio.blocks()):
                mix.add(block)
    if (channel := mix.lone_channel()) is not None:
        _warn_once(extent, f"has channels that cancel when mixed; channel {channel} is transcribed")
    return channel


@lru_cache(maxsize=4096)
def _warn_once(extent: Extent, what: str) -> None:
    """A long recording is read several times, and a file may have many segments."""
    warn(f"{extent.path} {what}.")
