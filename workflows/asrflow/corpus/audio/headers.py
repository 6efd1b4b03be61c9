"""WAV and FLAC headers, read directly: opening a file with libsndfile costs ten times as much."""

import struct
from typing import NamedTuple

_unpack_chunk = struct.Struct("<4sI").unpack_from
_unpack_format = struct.Struct("<HHIIHH").unpack_from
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
    if head.startswith(b"RIFF") and head.startswith(b"WAVE", 8):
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
    try:
        while True:
            name, size = _unpack_chunk(head, position)
            position += 8
            if name == b"data":
                break
            if name == b"fmt ":
                tag, channels, rate, _, frame_size, bits = _unpack_format(head, position)
                is_pcm = tag == 1 and bits in (8, 16, 24, 32) and 8 * frame_size == bits * channels
            position += size + size % 2
    except struct.error:
        return None
    if not (is_pcm and frame_size and size and 0 < rate < 1 << 31):
        return None
    if size <= (present := file_size - position):
        return Header(size // frame_size, rate, channels, True, False)
    return Header(present // frame_size, rate, channels, True, not is_unknown_size(size))
