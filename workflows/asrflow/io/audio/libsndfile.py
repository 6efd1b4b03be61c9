"""The formats that libsndfile reads, in most of which it can seek to the sample."""

import os
import re
from collections.abc import Iterator

import soundfile

from asrflow.io.audio.extent import Extent
from asrflow.io.audio.file import (
    BLOCK_SECONDS,
    TO_THE_END,
    AudioError,
    AudioFile,
    Fault,
    Samples,
)
from asrflow.io.audio.formats import is_unknown_size

# libsndfile opens a file whose header is wrong without an error, and only notes it in its log.
_SAMPLES_SIZE = re.compile(r"^\s*(?:data|SSND|Data Size)\s*: (\d+) \(should be (\d+)\)", re.M)
_FILE_SIZE = re.compile(r"^\s*(FORM|riff|Riff size) : (\d+) \(should be (\d+)\)", re.M)
_UNFINISHED_OGG = re.compile(r"lacks an end-of-stream bit|without an End-Of-Stream flag", re.I)
_SPHERE_FRAMES = re.compile(rb"\nsample_count -i ([0-9]{1,18})")
_SIZE_SLACK_BYTES = 4096
_MP3_PADDING_SECONDS = 0.1


class _Sound(soundfile.SoundFile):
    """soundfile seeks after every read if it can, which disturbs the MP3 and Opus decoders."""

    def seekable(self) -> bool:
        return False


class LibsndfileAudio(AudioFile):
    """`raw` is the subtype and sample rate of a file that has no header.

    `by_name`, libsndfile takes a `.mp3` file for MPEG audio however it begins, rightly or not.
    """

    def __init__(
        self, extent: Extent, head: bytes, raw: tuple[str, int] | None = None, by_name: bool = False
    ) -> None:
        self._extent, self._raw, self._by_name = extent, raw, by_name
        self._sound = sound = self._open()
        self.rate, self.channels = sound.samplerate, sound.channels
        self.stated_frames, self.format, self.subtype = sound.frames, sound.format, sound.subtype
        self.can_seek = bool(soundfile.SoundFile.seekable(sound))
        self.is_pcm_16, self.is_mpeg = self.subtype == "PCM_16", self.subtype.startswith("MPEG")
        self.is_plain = is_plain_pcm(sound) and extent.is_whole_file
        self.fault = self._fault_in_header(sound.extra_info, head)
        self._is_at_start = True
        self._may_lack = 0.0
        if self.is_mpeg:  # Only a Xing or Info frame makes the length more than a guess.
            is_stated = self.format == "MP3" and has_xing_frame(extent, head)
            self._may_lack = _MP3_PADDING_SECONDS * self.rate if is_stated else TO_THE_END

    def blocks(
        self, start: int = 0, frames: int = TO_THE_END, seconds: float = BLOCK_SECONDS
    ) -> Iterator[Samples]:
        if self.can_seek:
            return self._read(start, start + frames, seconds)
        return super().blocks(start, frames, seconds)

    def close(self) -> None:
        super().close()
        self._sound.close()

    def _decode(self) -> Iterator[Samples]:
        self._sound.close()
        self._sound, self._is_at_start = self._open(), True
        return self._read(0, TO_THE_END, BLOCK_SECONDS)

    def _read(self, start: int, end: int, seconds: float) -> Iterator[Samples]:
        end, size = min(end, self.stated_frames), self.block_frames(seconds)
        try:
            if start < end and (start or not self._is_at_start):
                self._sound.seek(start)
            self._is_at_start = False
            while start < end:
                block = self._sound.read(min(end - start, size), "float32", always_2d=True)
                if not len(block):
                    if self.stated_frames - start > self._may_lack:
                        self.fault = Fault.CUT_SHORT
                    return
                start += len(block)
                yield block
        except soundfile.LibsndfileError as error:
            raise AudioError(Fault.CUT_SHORT) from error

    def _open(self) -> _Sound:
        raw = (self._raw[1], 1, self._raw[0], "LITTLE", "RAW") if self._raw else ()
        try:
            if not self._extent.is_whole_file:
                return _Sound(self._extent.open(), "r", *raw)
            name = os.fsencode(self._extent.path)
            return _Sound(name if self._by_name else os.open(name, os.O_RDONLY), "r", *raw)
        except soundfile.LibsndfileError as error:
            raise AudioError(Fault.NOT_AUDIO) from error

    def _fault_in_header(self, log: str, head: bytes) -> Fault | None:
        if self.format == "NIST" and (count := _SPHERE_FRAMES.search(head)):
            return Fault.CUT_SHORT if int(count[1]) > self.stated_frames else None
        if self.format == "OGG":
            return Fault.CUT_SHORT if _UNFINISHED_OGG.search(log) else None
        if sizes := _SAMPLES_SIZE.search(log):
            stated, found = int(sizes[1]), int(sizes[2])
            return Fault.CUT_SHORT if stated > found and not is_unknown_size(stated) else None
        if (sizes := _FILE_SIZE.search(log)) and not is_unknown_size(stated := int(sizes[2])):
            if stated > int(sizes[3]) + _SIZE_SLACK_BYTES:
                return Fault.CUT_SHORT
            # W64, which is logged as `riff`, is read to the end of the file in any case.
            if 0 < stated < int(sizes[3]) - _SIZE_SLACK_BYTES and sizes[1] != "riff":
                return Fault.STALE_HEADER
        return None


def is_plain_pcm(sound: soundfile.SoundFile) -> bool:
    return sound.format in ("WAV", "WAVEX", "FLAC") and sound.subtype.startswith("PCM")


def has_xing_frame(extent: Extent, head: bytes) -> bool:
    """It follows the ID3 tag, which may hold a picture, and whose size has 7 bits to a byte."""
    if head.startswith(b"ID3"):
        size = sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
        head = extent.after(size).read(4096)
    return b"Xing" in head[:4096] or b"Info" in head[:4096]
