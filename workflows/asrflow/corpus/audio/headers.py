"""WAV and FLAC headers, read directly: opening a file with libsndfile costs ten times as much."""

import struct
from typing import NamedTuple

_WAV_CHUNK = struct.Struct("<4sI")
_WAV_FORMAT = struct.Struct("<HHIIHH")
# A program that writes to a pipe cannot go back to fill the size in, and leaves one of these.
_UNKNOWN_SIZES = range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000)


class Header(NamedTuple):
    frames: int
    rate: int
    channels: int
    is_pcm: bool
    cut_short: bool


def parse_header(head: bytes, file_size: int) -> Header | None:
    """None for anything but a plain WAV or FLAC header that lies within `head`."""
    if head[:4] == b"RIFF" and head[8:12] == b"WAVE":
        return _wav(head, file_size)
    if head[:4] == b"fLaC" and len(head) >= 42:
        bits = int.from_bytes(head[18:26])
        frames, rate, channels = bits & (1 << 36) - 1, bits >> 44, (bits >> 41 & 7) + 1
        return Header(frames, rate, channels, True, False) if frames and rate else None
    return None


def is_unknown_size(size: int) -> bool:
    return size in _UNKNOWN_SIZES[0] or size in _UNKNOWN_SIZES[1]


def _wav(head: bytes, file_size: int) -> Header | None:
    position, rate, channels, frame_size, is_pcm = 12, 0, 0, 0, False
    while position + _WAV_CHUNK.size <= len(head):
        name, size = _WAV_CHUNK.unpack_from(head, position)
        position += _WAV_CHUNK.size
        if name == b"fmt " and position + _WAV_FORMAT.size <= len(head):
            tag, channels, rate, _, frame_size, bits = _WAV_FORMAT.unpack_from(head, position)
            is_pcm = tag == 1 and bits in (8, 16, 24, 32) and 8 * frame_size == bits * channels
        elif name == b"data":
            if not (is_pcm and frame_size and size and 0 < rate < 1 << 31):
                return None
            present = file_size - position
            cut_short = size > present and not is_unknown_size(size)
            return Header(min(size, present) // frame_size, rate, channels, True, cut_short)
        position += size + size % 2
    return None
