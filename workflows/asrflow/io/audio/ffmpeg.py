"""All that libsndfile lacks or misreads, decoded by FFmpeg through PyAV."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby

import av
import numpy as np

from asrflow.base.parallel import batched
from asrflow.io.audio.extent import Extent
from asrflow.io.audio.file import AudioError, AudioFile, Fault, Samples, conformed
from asrflow.io.audio.track import Track, open_track

# The formats whose stated length is no guess, and by how much the audio may still fall short.
_STATES_ITS_LENGTH = ("mov", "matroska", "flac", "wv", "nistsphere")
_LENGTH_SLACK_SECONDS = 0.5
_FRAMES_AT_ONCE = 64
_MPEG_SYNC = b"\xff\xe0"
_LOSSLESS = (("flac", "flac"), ("wav", "pcm_s16le"))


class FfmpegAudio(AudioFile):
    """`to_the_end` disregards the size in a WAV header."""

    def __init__(self, extent: Extent, format: str | None = None, to_the_end: bool = False) -> None:
        self._extent, self._format = extent, format
        self._options = {"ignore_length": "1"} if to_the_end else {}
        with self._track(Fault.NOT_AUDIO) as track:
            if (first := next(track.blocks(), None)) is None:
                raise AudioError(Fault.CUT_SHORT if _falls_short(track) else Fault.EMPTY)
            self.rate, self.channels = first[0], first[1].shape[1]
            codec = track.stream.codec_context
            self.is_pcm_16 = (track.format, codec.name) in _LOSSLESS and codec.format.bytes == 2
            self.stated_frames = round((track.container.duration or 0) / av.time_base * self.rate)

    def _decode(self) -> Iterator[Samples]:
        return conformed(self._batches(), self.rate, self.channels)

    def _batches(self) -> Iterator[tuple[int, Samples]]:
        with self._track(Fault.CUT_SHORT) as track:
            for (rate, _), run in groupby(track.blocks(), lambda each: (each[0], each[1].shape[1])):
                for blocks in batched((block for _, block in run), _FRAMES_AT_ONCE):
                    yield rate, np.concatenate(blocks)
            if track.is_edited:
                self.edited_track = track.stream.index
            if _falls_short(track):
                self.fault = Fault.CUT_SHORT

    @contextmanager
    def _track(self, fault: Fault) -> Iterator[Track]:
        try:
            with (
                self._extent.open() as file,
                open_track(file, self._format, self._options) as track,
            ):
                yield track
        except (av.FFmpegError, ValueError) as error:
            raise AudioError(fault) from error


@lru_cache(maxsize=4096)
def count_packets(extent: Extent) -> tuple[str, int]:
    """The format of a file, and the length that its packets add up to, without decoding."""
    try:
        with extent.open() as file, open_track(file, None, {}) as track:
            stream = track.stream
            packets = track.container.demux(stream)
            if track.format == "mp3":  # A picture in a tag yields packets too.
                packets = (packet for packet in packets if bytes(packet)[:2] >= _MPEG_SYNC)
            ticks = sum(packet.duration or 0 for packet in packets)
            return track.format, round(ticks * (stream.time_base or 0) * stream.rate)
    except (av.FFmpegError, AudioError):
        return "", 0


def _falls_short(track: Track) -> bool:
    stream, container, stated = track.stream, track.container, 0.0
    if stream.duration and stream.time_base:
        stated = float(stream.duration * stream.time_base)
    elif clock := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):
        stated = 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])  # Matroska's tag.
    elif len(container.streams) == 1:  # In a video, the longest stream may be the picture.
        stated = (container.duration or 0) / av.time_base
    return track.format in _STATES_ITS_LENGTH and stated - track.end > _LENGTH_SLACK_SECONDS
