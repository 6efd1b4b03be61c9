"""The one format that models are given, and what a file's name and header tell."""

import re
import struct
from typing import NamedTuple

SAMPLE_RATE = 16_000

_IN_ARCHIVE = re.compile(r"((?:.*/)?[^/:]+):([0-9]{1,18})", re.S)
_SLN_RATES = {"": 8000, "44": 44_100} | {str(k): 1000 * k for k in (12, 16, 24, 32, 48, 96, 192)}
# Mono telephone formats that need no header, with libsndfile's subtype and the sample rate.
RAW_FOR_LIBSNDFILE = {
    **dict.fromkeys((".ulaw", ".ul", ".mulaw", ".pcmu", ".au", ".snd"), ("ULAW", 8000)),
    **dict.fromkeys((".alaw", ".al", ".pcma"), ("ALAW", 8000)),
    **{f".sln{name}": ("PCM_16", rate) for name, rate in _SLN_RATES.items()},
    ".slin": ("PCM_16", 8000),
    ".gsm": ("GSM610", 8000),
    ".vox": ("VOX_ADPCM", 8000),
}
RAW_FOR_FFMPEG = {".g722": "g722", ".722": "g722", ".g729": "g729"}

# In lower case, and in the order in which they are tried for a path that has no suffix.
AUDIO_SUFFIXES = (
    *(".flac", ".wav", ".mp3", ".ogg", ".opus", ".m4a", ".sph", ".oga", ".spx", ".aif", ".aiff"),
    *(".aifc", ".caf", ".w64", ".rf64", ".wv", ".aac", ".m4b", ".mp2", ".ac3", ".wma"),
    *(".mka", ".amr", ".awb", ".3ga", ".3gp", ".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi"),
    *(".wmv", ".flv", ".ogv", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".m2t", ".vob", ".mxf"),
    *(".asf", ".wtv", ".f4v", ".3g2", ".qt", ".rm", ".rmvb", ".weba", ".eac3", ".mpga"),
    *RAW_FOR_LIBSNDFILE,
    *RAW_FOR_FFMPEG,
)
# How each of several files begins, where they were joined with `cat` or chained in a stream.
BEGINNINGS = {
    b"OggS": re.compile(rb"OggS\0\x02\0{8}"),
    b"fLaC": re.compile(rb"fLaC[\0\x80]\0\0\x22"),
    b"RIFF": re.compile(rb"RIFF.{4}WAVE", re.S),
}
SMALLEST_PART_BYTES = 256  # The streams of one Ogg video begin closer together than this.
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


def is_ready(path: str, rate: int, channels: int) -> bool:
    """Whether a file of plain PCM can be used where it lies. NeMo picks its decoder by the name."""
    return rate == SAMPLE_RATE and channels == 1 and path.lower().endswith((".wav", ".flac"))


def archive_entry(path: str) -> tuple[str, int] | None:
    """The file and the byte that Kaldi's `file.ark:offset` names."""
    match = _IN_ARCHIVE.fullmatch(path)
    return (match[1], int(match[2])) if match else None


def parse_header(head: bytes, file_size: int) -> AudioHeader | None:
    """That of a WAV or FLAC file, if within `head`. libsndfile would cost ten times as much."""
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
