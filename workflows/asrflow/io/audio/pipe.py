"""Audio from a pipe as 16 kHz mono, passed on as soon as it has arrived."""

import io
import queue
import re
import threading
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import BinaryIO

import av
import numpy as np

from asrflow.io.audio.ffmpeg import open_track
from asrflow.io.audio.file import BLOCK_SECONDS, TO_THE_END, AudioError, Fault, Samples, conformed
from asrflow.io.audio.formats import BEGINNINGS, SAMPLE_RATE, SMALLEST_PART_BYTES, parse_header
from asrflow.io.audio.mono import MixMeter, Mono, finite, one_channel

# By default FFmpeg listens for seconds before it gives out anything.
_AT_ONCE = {"probesize": "32", "analyzeduration": "1", "max_probe_packets": "1"}
# An MPEG program stream has no list of its tracks, so there it must listen.
_MPEG_PACK, _AT_LENGTH = b"\0\0\1\xba", {"probesize": "50M", "analyzeduration": "30M"}
_PCM_FORMATS = {8: "u8", 16: "s16le", 24: "s24le", 32: "s32le"}
_RIFF_BYTES, _LONGEST_HEADER = 12, 1 << 20
_BEGINNING_BYTES = 16
_CHUNK_NAME = re.compile(rb"\0?[A-Za-z_][A-Za-z0-9_ ]{3}")
# A minute or so: time for a model to load. Beyond it, the writer has to wait.
_MOST_PACKETS_WAITING = 2048
_SECONDS_BETWEEN_LOOKS = 0.1


class ArrivingAudio:
    """Decodes in a thread, so that a consumer that has fallen behind gets larger blocks.

    `stream` is unbuffered. With `raw_rate`, it is mono 16-bit PCM unless it has a WAV header.
    """

    def __init__(self, stream: BinaryIO, raw_rate: int | None) -> None:
        self.seconds = 0.0
        self.fault: Fault | None = None
        """What ended the blocks early."""
        self._waiting: queue.Queue[Mono | Exception | None] = queue.Queue(_MOST_PACKETS_WAITING)
        threading.Thread(target=self._decode, args=(_Pipe(stream), raw_rate), daemon=True).start()

    def blocks(self, should_stop: Callable[[], bool]) -> Iterator[Mono]:
        held: list[Mono] = []
        samples = 0
        while not should_stop():
            try:
                item = self._waiting.get(timeout=_SECONDS_BETWEEN_LOOKS)
            except queue.Empty:
                continue
            if isinstance(item, AudioError):
                self.fault = item.fault
            elif isinstance(item, Exception):
                raise item
            if not isinstance(item, np.ndarray):
                break
            held.append(item)
            samples += len(item)
            self.seconds += len(item) / SAMPLE_RATE
            if self._waiting.empty() or samples >= BLOCK_SECONDS * SAMPLE_RATE:
                yield np.concatenate(held)
                held, samples = [], 0
        if held:
            yield np.concatenate(held)

    def _decode(self, pipe: "_Pipe", raw_rate: int | None) -> None:
        try:
            for block in finite(conformed(_mixed(_blocks(pipe, raw_rate)), SAMPLE_RATE, 1)):
                self._waiting.put(block[:, 0])
        except Exception as error:
            self._waiting.put(error)
        else:
            self._waiting.put(None)


class _Pipe:
    """For PyAV: it cannot seek, a read returns what there is, and each joined file has its end."""

    def __init__(self, stream: BinaryIO) -> None:
        self._next, self._held = stream.read, b""
        self._position, self._stated_left = 0, TO_THE_END
        self._beginning: re.Pattern[bytes] | None = None

    def next_file(self) -> bool:
        """Whether there is one. It passes over what is left of the one before."""
        self._stated_left = TO_THE_END
        while self._position and self.read(io.DEFAULT_BUFFER_SIZE):
            pass
        self._position, self._beginning = 0, BEGINNINGS.get(self.peek(4)[:4])
        return bool(self._held)

    def read(self, size: int) -> bytes:
        if not self._stated_left:
            # What follows a WAV file's samples is its tags, or more audio than its writer knew of.
            if _CHUNK_NAME.match(self.peek(5)):
                return b""
            self._stated_left = TO_THE_END
        held = self.peek(1)
        if self._beginning:
            # The next file's first bytes may come in two reads, so a few are held back.
            if len(held := self.peek(_BEGINNING_BYTES + 1)) > _BEGINNING_BYTES:
                size = min(size, len(held) - _BEGINNING_BYTES)
            if found := self._beginning.search(held, SMALLEST_PART_BYTES - self._position):
                size = min(size, found.start())
        size = min(size, self._stated_left, len(held))
        self._held, self._position = held[size:], self._position + size
        self._stated_left -= size
        return held[:size]

    def skip_pcm_header(self) -> tuple[int, int, int] | None:
        """A plain WAV's bits, rate and channels. FFmpeg would search its first 64 kB for S/PDIF."""
        head = self.peek(_RIFF_BYTES)
        while head.startswith(b"RIFF") and len(head) < _LONGEST_HEADER:
            if stated := parse_header(head, TO_THE_END):
                # A size of 0, too, stands for one that is not known yet.
                header = parse_header(head[: stated.start - 4] + b"\xff" * 4, TO_THE_END)
                if not header or not header.bits:
                    return None
                self._held, self._position = head[stated.start :], stated.start
                self._stated_left = stated.end - stated.start or TO_THE_END
                return header.bits, header.rate, header.channels
            if len(head) == len(head := self.peek(len(head) + 1)):
                break
        return None

    def peek(self, size: int) -> bytes:
        while len(self._held) < size and (more := self._next(io.DEFAULT_BUFFER_SIZE)):
            self._held += more
        return self._held


def _blocks(pipe: _Pipe, raw_rate: int | None) -> Iterator[tuple[int, Samples]]:
    has_audio, fault = False, Fault.EMPTY
    while pipe.next_file():
        format, options = None, dict(_AT_LENGTH if pipe.peek(4)[:4] == _MPEG_PACK else _AT_ONCE)
        if pcm := pipe.skip_pcm_header() or (raw_rate and (16, raw_rate, 1)):
            format = _PCM_FORMATS[pcm[0]]
            options |= {"format_whitelist": format, "sample_rate": str(pcm[1])}
            options["ch_layout"] = f"{pcm[2]}C"
        else:
            fault = Fault.NOT_AUDIO
        try:
            with open_track(pipe, format, options) as track:
                for block in track.blocks(is_live=True):
                    has_audio = True
                    yield block
        except av.FFmpegError as error:
            raise AudioError(Fault.CUT_SHORT if has_audio else Fault.NOT_AUDIO) from error
    if not has_audio:
        raise AudioError(fault)


def _mixed(blocks: Iterator[tuple[int, Samples]]) -> Iterator[tuple[int, Samples]]:
    """Whether the channels cancel is judged by all that has come so far."""
    for channels, run in groupby(blocks, lambda each: each[1].shape[1]):
        meter = MixMeter(channels)
        for rate, block in run:
            meter.add(block)
            yield rate, one_channel(block, meter.lone_channel())[:, None]
