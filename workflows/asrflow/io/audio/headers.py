"""WAV and FLAC headers, read directly: opening a file with libsndfile costs ten times as much."""

import struct
from typing import NamedTuple

# So few bytes after a WAV file's samples are a tag or padding, or too short to be heard.
TRAILING_BYTES = 1024
_unpack_chunk = struct.Struct("<4sI").unpack_from
_unpack_format = struct.Struct("<HHIIHH").unpack_from


class AudioHeader(NamedTuple):
    frames: int
    rate: int
    channels: int
    bits: int
    """0, as `frames` is, unless the samples are plain integers."""
    start: int
    end: int
    """The bytes of the file that are said to hold the samples."""


def parse_header(head: bytes, file_size: int) -> AudioHeader | None:
    """None for anything but a WAV or FLAC header that lies within `head`."""
    if head.startswith(b"RIFF") and head.startswith(b"WAVE", 8):
        return _wav(head, file_size)
    if head[:4] == b"fLaC" and len(head) >= 42:
        fields = int.from_bytes(head[18:26])
        frames, rate, channels = fields & (1 << 36) - 1, fields >> 44, (fields >> 41 & 7) + 1
        if frames and rate:
            return AudioHeader(frames, rate, channels, (fields >> 36 & 31) + 1, 0, file_size)
    return None


def is_unknown_size(size: int) -> bool:
    """A program that writes to a pipe cannot go back to fill the size in, and leaves such a one."""
    return 0x7F000000 <= size <= 0x80000000 or 0xFFFF0000 <= size < 1 << 32 or size >= 1 << 62


def _wav(head: bytes, file_size: int) -> AudioHeader | None:
    position = 12
    tag = rate = channels = frame_size = bits = 0
    try:
        while True:
            name, size = _unpack_chunk(head, position)
            position += 8
            if name == b"data":
                break
            if name == b"fmt ":
                tag, channels, rate, _, frame_size, bits = _unpack_format(head, position)
            position += size + size % 2
    except struct.error:
        return None
    if size > file_size - position and is_unknown_size(size):
        size = file_size - position
    is_pcm = tag == 1 and bits in (8, 16, 24, 32) and 8 * frame_size == bits * channels
    if is_pcm and frame_size and size and 0 < rate < 1 << 31:
        return AudioHeader(size // frame_size, rate, channels, bits, position, position + size)
    return AudioHeader(0, rate, channels, 0, position, position + size)
