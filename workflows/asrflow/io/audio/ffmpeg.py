"""All that libsndfile lacks or misreads, decoded by FFmpeg through PyAV."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from asrflow.base.parallel import batched
from asrflow.io.audio.extent import Extent
from asrflow.io.audio.file import AudioError, AudioFile, Fault, Samples, conformed

# Only formats that hold their own audio: FFmpeg must never follow a playlist to another file.
_OWN_AUDIO_ONLY = {
    "format_whitelist": "aac,ac3,aiff,amr,asf,au,avi,caf,eac3,flac,flv,g722,g729,matroska,mov,mp3,"
    "mpeg,mpegts,nistsphere,ogg,shn,w64,wav,wv",
    "protocol_whitelist": "none",
}
# The formats whose stated length is no guess, and by how much the audio may still fall short.
_STATES_ITS_LENGTH = ("mov", "matroska", "flac", "wv", "nistsphere")
_LENGTH_SLACK_SECONDS = 0.5
_FRAMES_AT_ONCE = 64
_MPEG_SYNC = b"\xff\xe0"
_LOSSLESS = (("flac", "flac"), ("wav", "pcm_s16le"))


class FfmpegAudio(AudioFile):
    """The first audio stream. `to_the_end` disregards the size in a WAV header."""

    def __init__(self, extent: Extent, format: str | None = None, to_the_end: bool = False) -> None:
        self._extent, self._format = extent, format
        self._options = {"ignore_length": "1"} if to_the_end else {}
        try:
            with extent.open() as file, opened(file, format, self._options) as container:
                frame = next(self._frames(container), None)
                if frame is None:
                    raise AudioError(Fault.CUT_SHORT if self.fault else Fault.EMPTY)
                self.rate, self.channels = frame.sample_rate, frame.layout.nb_channels
                kind = container.format.name, container.streams.audio[0].codec_context.name
                self.is_pcm_16 = kind in _LOSSLESS and frame.format.bytes == 2
                self.stated_frames = round((container.duration or 0) / av.time_base * self.rate)
        except av.FFmpegError as error:
            raise AudioError(Fault.NOT_AUDIO) from error

    def _decode(self) -> Iterator[Samples]:
        return conformed(self._as_floats(), self.rate, self.channels)

    def _as_floats(self) -> Iterator[tuple[int, Samples]]:
        def kind(frame: av.AudioFrame) -> tuple[int, int]:
            return frame.sample_rate, frame.layout.nb_channels

        try:
            with (
                self._extent.open() as file,
                opened(file, self._format, self._options) as container,
            ):
                for (rate, _), frames in groupby(self._frames(container), kind):
                    for blocks in batched(map(as_block, frames), _FRAMES_AT_ONCE):
                        yield rate, np.concatenate(blocks)
        except (av.FFmpegError, ValueError) as error:
            raise AudioError(Fault.CUT_SHORT) from error

    def _frames(self, container: InputContainer) -> Iterator[av.AudioFrame]:
        stream = container.streams.audio[0]
        codec, end = stream.codec_context.name, 0.0
        for packet in container.demux(stream):
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                # A phone marks its pauses in AMR with frames that FFmpeg does not decode, and
                # MP3 files that were joined have their tags between the frames. PCM fails only
                # on half a sample at its end.
                if codec.startswith("amr"):
                    frames = [_silence(stream.rate // 50, stream.rate)]
                elif codec.startswith(("mp3", "pcm")):
                    frames = []
                else:
                    raise
            for frame in frames:
                end = max(end, frame.time or 0) + frame.samples / frame.sample_rate
                yield frame
        if _stated_seconds(container) - end > _LENGTH_SLACK_SECONDS:
            self.fault = Fault.CUT_SHORT


@lru_cache(maxsize=4096)
def count_packets(extent: Extent) -> tuple[str, int]:
    """The format of a file, and the length that its packets add up to, without decoding."""
    try:
        with extent.open() as file, opened(file, None, {}) as container:
            stream = container.streams.audio[0]
            packets = container.demux(stream)
            if container.format.name == "mp3":  # A picture in a tag yields packets too.
                packets = (packet for packet in packets if bytes(packet)[:2] >= _MPEG_SYNC)
            ticks = sum(packet.duration or 0 for packet in packets)
            return container.format.name, round(ticks * (stream.time_base or 0) * stream.rate)
    except (av.FFmpegError, AudioError):
        return "", 0


@contextmanager
def opened(file: Any, format: str | None, options: dict[str, str]) -> Iterator[InputContainer]:
    options = _OWN_AUDIO_ONLY | options
    with av.open(file, "r", format, options, metadata_errors="ignore") as container:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise AudioError(Fault.NOT_AUDIO)
        container.streams.audio[0].codec_context.thread_count = 1
        yield container


def _stated_seconds(container: InputContainer) -> float:
    stream = container.streams.audio[0]
    if container.format.name.partition(",")[0] not in _STATES_ITS_LENGTH:
        return 0
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if clock := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])  # Matroska's tag.
    # The length of the whole is that of its longest stream, which in a video may be the picture.
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def as_block(frame: av.AudioFrame) -> Samples:
    """Not by PyAV's resampler: its threads outlive it, and hang a forked worker that frees it."""
    samples = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    block = samples.astype(np.float32)
    if samples.dtype.kind == "f":
        return block
    block /= 2 ** (8 * samples.itemsize - 1)
    return block - 1 if samples.dtype.kind == "u" else block


def _silence(samples: int, rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.zeros((1, samples), np.float32), "fltp", "mono")
    frame.sample_rate = rate
    return frame
