"""The bytes of one recording: a file, an entry of an archive, or one of several joined."""

import io
import os
import stat
import tarfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from asrflow.io.audio.file import AudioError, Fault
from asrflow.io.audio.formats import archive_entry

_BYTES_AT_ONCE = 1 << 20


class Extent(NamedTuple):
    path: str
    start: int
    size: int
    is_whole_file: bool
    changed: int
    """When the file last changed, so that equal extents hold equal bytes."""

    @classmethod
    def of(cls, path: str) -> "Extent":
        """`path` may be `file.tar:offset`, or Kaldi's `file.ark:offset` of a WAV file."""
        if (entry := archive_entry(path)) and not os.path.lexists(path):
            archive = cls.of(entry[0])
            rest = archive.after(entry[1])
            if entry[0].endswith(".tar") and entry[1] >= tarfile.BLOCKSIZE:
                return rest._as_member(archive.after(entry[1] - tarfile.BLOCKSIZE))
            if not (head := rest.read(8)).startswith(b"RIFF"):
                raise AudioError(Fault.NOT_AUDIO)
            return rest._replace(size=min(rest.size, 8 + int.from_bytes(head[4:], "little")))
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # Opening a named pipe would hang the run.
            raise AudioError(Fault.NOT_AUDIO)
        return cls(path, 0, status.st_size, True, status.st_ctime_ns)

    def _as_member(self, header: "Extent") -> "Extent":
        try:
            member = tarfile.TarInfo.frombuf(header.read(tarfile.BLOCKSIZE), "utf-8", "replace")
        except tarfile.HeaderError as error:
            raise AudioError(Fault.NOT_AUDIO) from error
        if member.size > self.size:
            raise AudioError(Fault.CUT_SHORT)
        return self._replace(size=member.size)

    def after(self, skipped: int) -> "Extent":
        size = max(self.size - skipped, 0)
        return Extent(self.path, self.start + skipped, size, False, self.changed)

    def open(self) -> "_ExtentReader":
        return _ExtentReader(self)

    def read(self, count: int) -> bytes:
        with self.open() as file:
            return file.read(min(count, self.size))

    def chunks(self) -> Iterator[bytes]:
        with self.open() as file:
            while chunk := file.read(min(_BYTES_AT_ONCE, self.size)):
                yield chunk


class _ExtentReader(io.RawIOBase):
    """It has no name for a decoder to guess from, and shares no position with a fork."""

    _descriptor = -1

    def __init__(self, extent: Extent) -> None:
        self._extent, self._position = extent, 0
        self._descriptor = os.open(extent.path, os.O_RDONLY)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer)[: max(self._extent.size - self._position, 0)]
        if not wanted:
            return 0
        count = os.preadv(self._descriptor, [wanted], self._extent.start + self._position)
        self._position += count
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, self._extent.size)[whence] + offset, 0)
        return self._position

    def close(self) -> None:
        if not self.closed and self._descriptor >= 0:
            os.close(self._descriptor)
        super().close()
