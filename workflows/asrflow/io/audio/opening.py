"""Choosing the decoder for a file: libsndfile where it reads all of it exactly, or else FFmpeg."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import pairwise

from asrflow.io.audio.extent import Extent
from asrflow.io.audio.file import TO_THE_END, AudioError, AudioFile, Fault, Samples, conformed
from asrflow.io.audio.formats import (
    BEGINNINGS,
    RAW_FOR_FFMPEG,
    RAW_FOR_LIBSNDFILE,
    SMALLEST_PART_BYTES,
    TRAILING_BYTES,
    parse_header,
)
from asrflow.io.audio.libsndfile import LibsndfileAudio, has_xing_frame

_HEAD_BYTES = 1 << 16
_MARKS_OF_A_HEADER = (b"RIFF", b".snd", b"dns.", b"FORM", b"fLaC", b"OggS", b"NIST")
# What may follow the samples of a WAV file, after a byte of padding.
_CHUNK = re.compile(rb"\0?([A-Za-z_][A-Za-z0-9_ ]{3})(.{4})", re.S)
_TAG = re.compile(rb"\0?(ID3[\x02-\x04]\0|APETAGEX)")
_MP3_TRIMMED_FRAMES = 3 * 1152  # The encoder's delay and padding, which a Xing frame takes off.

# The last file that cannot seek stays open, so that its next segment goes on from this one.
_idle: dict[Extent, AudioFile] = {}


def _close_idle() -> None:
    while _idle:
        _idle.popitem()[1].close()


# A fork would share the file's position.
os.register_at_fork(before=_close_idle)


@contextmanager
def open_audio(path: str) -> Iterator[AudioFile]:
    """Raises AudioError for a fault of the file's content, and OSError for one of its storage."""
    extent = Extent.of(path)
    audio = _idle.pop(extent, None) or _open(extent)
    is_kept = False
    try:
        yield audio
        is_kept = not audio.can_seek
    finally:
        if is_kept:
            _close_idle()
            _idle[extent] = audio
        else:
            audio.close()


def _open(extent: Extent) -> AudioFile:
    if not (head := extent.read(_HEAD_BYTES)):
        raise AudioError(Fault.EMPTY)
    suffix = "" if head.startswith(_MARKS_OF_A_HEADER) else os.path.splitext(extent.path)[1].lower()
    if suffix in RAW_FOR_LIBSNDFILE:
        return LibsndfileAudio(extent, head, RAW_FOR_LIBSNDFILE[suffix])
    if suffix in RAW_FOR_FFMPEG:
        return _with_ffmpeg(extent, RAW_FOR_FFMPEG[suffix])
    header = parse_header(head, extent.size)
    has_more = header is not None and extent.size - header.end > TRAILING_BYTES
    may_be_joined = has_more or head.startswith((b"OggS", b"fLaC"))
    if may_be_joined and len(parts := _parts(extent, head[:4])) > 1:
        return _JoinedAudio(parts)
    is_stale = bool(header and has_more and _holds_samples(extent.after(header.end)))
    is_cut_short = header is not None and header.end > extent.size
    try:
        audio = _open_one(extent, head, is_stale)
    except AudioError as error:
        raise AudioError(Fault.CUT_SHORT) if is_cut_short else error from None
    if is_cut_short:
        audio.fault = Fault.CUT_SHORT
    return audio


def _open_one(extent: Extent, head: bytes, is_stale: bool) -> AudioFile:
    is_mp3 = extent.path.lower().endswith(".mp3") and _count_packets(extent)[0] == "mp3"
    try:
        sound = LibsndfileAudio(extent, head, by_name=is_mp3)
    except AudioError:
        return _with_ffmpeg(extent, to_the_end=is_stale)
    if not is_stale and _is_exact(sound, extent, head):
        return sound
    sound.close()
    audio = _with_ffmpeg(extent, to_the_end=is_stale or sound.format == "RF64")
    audio.misleads_libsndfile = True
    return audio


def _is_exact(sound: LibsndfileAudio, extent: Extent, head: bytes) -> bool:
    """libsndfile stops at the length that it expects, which for some formats is a guess."""
    if not 0 < sound.stated_frames < TO_THE_END:
        return False
    is_gsm = sound.subtype == "GSM610" and sound.format == "WAV"
    if not (sound.is_mpeg or is_gsm):
        return True
    beyond = _count_packets(extent)[1] - sound.stated_frames
    if is_gsm:  # It takes the byte that pads an odd number of blocks for one more.
        return beyond == 0
    return beyond <= (_MP3_TRIMMED_FRAMES if has_xing_frame(extent, head) else 0)


def _count_packets(extent: Extent) -> tuple[str, int]:
    from asrflow.io.audio.ffmpeg import count_packets

    return count_packets(extent)


def _with_ffmpeg(extent: Extent, format: str | None = None, to_the_end: bool = False) -> AudioFile:
    from asrflow.io.audio.ffmpeg import FfmpegAudio

    return FfmpegAudio(extent, format, to_the_end)


def _holds_samples(rest: Extent) -> bool:
    """Of what follows a WAV file's stated samples. A recorder that was stopped leaves more."""
    start = rest.read(16)
    chunk = _CHUNK.match(start)
    if _TAG.match(start) or (chunk and int.from_bytes(chunk[2], "little") <= rest.size):
        return False
    return any(block.strip(b"\0") for block in rest.chunks())


@lru_cache(maxsize=4096)
def _parts(extent: Extent, mark: bytes) -> list[Extent]:
    starts, position, before = [0], 0, b""
    for chunk in extent.chunks():
        for match in BEGINNINGS[mark].finditer(before + chunk):
            start = position - len(before) + match.start()
            if start - starts[-1] > SMALLEST_PART_BYTES:
                starts.append(start)
        position, before = position + len(chunk), chunk[-16:]
    bounds = pairwise([*starts, extent.size])
    return [extent.after(start)._replace(size=end - start) for start, end in bounds]


class _JoinedAudio(AudioFile):
    """One file after another, all at the sample rate and with the channels of the first."""

    misleads_libsndfile = True

    def __init__(self, parts: list[Extent]) -> None:
        self._parts = parts
        with closing(_open(parts[0])) as first:
            self.rate, self.channels = first.rate, first.channels

    def _decode(self) -> Iterator[Samples]:
        return conformed(self._blocks_of_parts(), self.rate, self.channels)

    def _blocks_of_parts(self) -> Iterator[tuple[int, Samples]]:
        for extent in self._parts:
            try:
                with closing(_open(extent)) as part:
                    yield from ((part.rate, block) for block in part.blocks())
                    self.fault = self.fault or part.fault
            except AudioError as error:
                if error.fault != Fault.EMPTY:
                    raise AudioError(Fault.CUT_SHORT) from error
