"""M4A, WebM and the other containers that libsndfile lacks, decoded with PyAV."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]


class ContainerError(Exception):
    pass


def container_format(head: bytes) -> str | None:
    """FFmpeg is told the format, so that it never takes a file for a playlist and follows it."""
    if head[4:8] == b"ftyp":
        return "mov"
    if head[:1] == b"\xff" and head[1:2] in (b"\xf1", b"\xf9"):
        return "aac"
    marks = {b"\x1a\x45\xdf\xa3": "matroska", b"\x30\x26\xb2\x75": "asf", b"#!AM": "amr"}
    return marks.get(head[:4])


def decode_container(path: str, format: str) -> Iterator[tuple[int, Samples]]:
    """The first audio stream as blocks of [frames, channels], each with the sample rate."""
    import av

    try:
        with open(path, "rb") as file, av.open(file, "r", format) as container:
            to_float = av.AudioResampler("fltp")
            for packed in container.decode(audio=0):
                for frame in to_float.resample(packed):
                    yield frame.sample_rate, frame.to_ndarray().T.astype(np.float32)
    except (av.FFmpegError, IndexError, ValueError) as error:
        raise ContainerError from error


class ContainerReader:
    """Seeking in these formats is not exact, so it decodes onwards from where it last read."""

    def __init__(self, path: str, format: str) -> None:
        self._path, self._format = path, format
        self._block: Samples
        self._rewind()

    def read(self, start: int, frames: int) -> Samples:
        if start < self._position:
            self._rewind()
        parts = []
        while True:
            low, high = max(start - self._position, 0), start + frames - self._position
            if low < len(self._block):
                parts.append(self._block[low:high])
            if high <= len(self._block) or (following := next(self._blocks, None)) is None:
                return np.concatenate(parts) if parts else self._block[:0]
            self._position += len(self._block)
            self._block = following[1]

    def _rewind(self) -> None:
        self._blocks, self._position = decode_container(self._path, self._format), 0
        if (first := next(self._blocks, None)) is None:
            raise ContainerError
        self.rate, self._block = first
