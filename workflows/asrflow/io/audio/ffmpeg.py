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
from av.stream import Disposition

from asrflow.base.parallel import batched
from asrflow.io.audio.extent import Extent
from asrflow.io.audio.file import AudioError, AudioFile, Fault, Samples, conformed

# Only formats that hold their own audio: FFmpeg must never follow a playlist to another file.
_OWN_AUDIO_ONLY = {
    "format_whitelist": "aac,ac3,aiff,amr,asf,au,avi,caf,eac3,flac,flv,g722,g729,matroska,mov,mp3,"
    "mpeg,mpegts,mxf,nistsphere,ogg,rm,shn,w64,wav,wtv,wv",
    "protocol_whitelist": "none",
}
_BROADCAST = ("mpeg", "mpegts", "wtv")
# In the other formats of sound alone, a packet's time is only a count or a guess.
_HAS_A_CLOCK = (*_BROADCAST, "matroska", "mov", "flv")
_JITTER_SECONDS = 0.1
# A larger step, back or forward, is no loss but a new clock, as where two captures were joined.
_STEPS_OF_ONE_CLOCK = (-1, 3600)
_SILENT_FRAMES_AT_ONCE = 4096
# The formats whose stated length is no guess, and by how much the audio may still fall short.
_STATES_ITS_LENGTH = ("mov", "matroska", "flac", "wv", "nistsphere")
_LENGTH_SLACK_SECONDS = 0.5
_FRAMES_AT_ONCE = 64
_MPEG_SYNC = b"\xff\xe0"
_LOSSLESS = (("flac", "flac"), ("wav", "pcm_s16le"))


class Track:
    """The sound of a container as a player gives it: the default track, on its clock."""

    def __init__(self, container: InputContainer) -> None:
        def rank(stream: av.AudioStream) -> tuple[bool, bool]:
            describes = stream.disposition & (Disposition.visual_impaired | Disposition.comment)
            return not stream.disposition & Disposition.default, bool(describes)

        streams = [stream for stream in container.streams.audio if stream.codec_context]
        if not streams:
            raise AudioError(Fault.NOT_AUDIO)
        self.container, self.stream = container, min(streams, key=rank)
        self.stream.codec_context.thread_count = 1
        self.format = container.format.name.partition(",")[0]
        self.is_edited = self.stream is not container.streams.audio[0]
        """Whether its blocks so far are other than those of the first track, end to end."""
        self.end = 0.0
        """Of what has been decoded, in the container's own times."""

    def blocks(self, is_live: bool = False) -> Iterator[tuple[int, Samples]]:
        """Each with its sample rate. Silence stands for a late start and for lost packets."""
        streams, start = self.container.streams, self.container.start_time
        has_picture = any(not s.disposition & Disposition.attached_pic for s in streams.video)
        has_clock = has_picture or self.format in _HAS_A_CLOCK
        due = start / av.time_base if start is not None and has_picture else None
        for time, rate, block in self._decoded(is_live):
            self.end = max(self.end, time or 0) + len(block) / rate
            if has_clock and time is not None:
                if due is None or not _STEPS_OF_ONE_CLOCK[0] < time - due < _STEPS_OF_ONE_CLOCK[1]:
                    due = time
                elif time - due > _JITTER_SECONDS:
                    yield from _silence(round((time - due) * rate), rate, block.shape[1])
                    due, self.is_edited = time, True
                elif due - time > _JITTER_SECONDS and has_picture:
                    self.is_edited = True
                    continue
            if due is not None:
                due += len(block) / rate
            yield rate, block

    def _decoded(self, is_live: bool) -> Iterator[tuple[float | None, int, Samples]]:
        stream, codec = self.stream, self.stream.codec_context.name
        for packet in self.container.demux(stream):
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                # A phone marks its pauses in AMR with frames that FFmpeg does not decode, and
                # MP3 files that were joined have their tags between the frames. PCM fails only
                # on half a sample at its end. A broadcast goes on after a damaged packet.
                if codec.startswith("amr"):
                    yield None, stream.rate, np.zeros((stream.rate // 50, 1), np.float32)
                elif not (is_live or self.format in _BROADCAST or codec.startswith(("mp3", "pcm"))):
                    raise
            else:
                yield from ((frame.time, frame.sample_rate, _as_floats(frame)) for frame in frames)


@contextmanager
def open_track(file: Any, format: str | None, options: dict[str, str]) -> Iterator[Track]:
    options = _OWN_AUDIO_ONLY | options
    with av.open(file, "r", format, options, metadata_errors="ignore") as container:
        yield Track(container)


def _as_floats(frame: av.AudioFrame) -> Samples:
    """Not by PyAV's resampler: its threads outlive it, and hang a forked worker that frees it."""
    samples = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    block = samples.astype(np.float32)
    if samples.dtype.kind == "f":
        return block
    block /= 2 ** (8 * samples.itemsize - 1)
    return block - 1 if samples.dtype.kind == "u" else block


def _silence(frames: int, rate: int, channels: int) -> Iterator[tuple[int, Samples]]:
    for left in range(frames, 0, -_SILENT_FRAMES_AT_ONCE):
        yield rate, np.zeros((min(left, _SILENT_FRAMES_AT_ONCE), channels), np.float32)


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
