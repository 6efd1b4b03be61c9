"""Reading and replacing the files inside a `.nemo` archive, without NeMo."""

import io
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from yaml import YAMLError

from asrflow.base.errors import UserError, first_line

CONFIG_FILE, WEIGHTS_FILE = "model_config.yaml", "model_weights.ckpt"


def unreadable(nemo_path: Path, reason: str) -> UserError:
    return UserError(
        f"{nemo_path} cannot be read as a .nemo file ({reason.rstrip(':')}). "
        "Check the path, or copy the file again."
    )


class NemoFile:
    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._members = {PurePosixPath(item.name).name: item for item in archive if item.isfile()}

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def open(self, name: str) -> IO[bytes]:
        file = self._archive.extractfile(self._members[name]) if name in self else None
        if file is None:
            raise tarfile.TarError(f"it has no {name}")
        # Seeking in a compressed archive would unpack it from its start each time.
        return io.BytesIO(file.read()) if self.offset_of(name) is None else file

    def offset_of(self, name: str) -> int | None:
        """Where its content lies in the archive; None if that is compressed."""
        is_plain = isinstance(self._archive.fileobj, io.BufferedReader)
        return self._members[name].offset_data if is_plain and name in self else None

    def read(self, name: str) -> bytes:
        return self.open(name).read()


@contextmanager
def open_nemo(nemo_path: Path) -> Iterator[NemoFile]:
    """Damage that shows within the block, in the YAML too, is reported as the file's."""
    try:
        with tarfile.open(nemo_path) as archive:
            yield NemoFile(archive)
    except (OSError, EOFError, UnicodeDecodeError, tarfile.TarError, YAMLError) as error:
        raise unreadable(nemo_path, first_line(error)) from error


def rewrite_nemo(source: Path, target: Path, replaced: Mapping[str, bytes]) -> None:
    """A copy in which the files of these names have other content. It names no owner or time."""
    with tarfile.open(source) as original, tarfile.open(target, "w") as copy:
        for member in filter(tarfile.TarInfo.isfile, original):
            content, header = original.extractfile(member), tarfile.TarInfo(member.name)
            header.size = member.size
            if new := replaced.get(PurePosixPath(member.name).name):
                content, header.size = io.BytesIO(new), len(new)
            copy.addfile(header, content)
