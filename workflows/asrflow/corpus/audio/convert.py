"""Writing any clip as 16 kHz mono FLAC."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import soundfile

from asrflow.base.console import format_bytes
from asrflow.base.errors import UserError
from asrflow.io.audio.formats import SAMPLE_RATE
from asrflow.io.audio.mono import as_pcm

# Speech takes about 0.55 of its PCM size as FLAC; noisy speech takes more.
_FLAC_BYTES_PER_SECOND = 0.75 * 2 * SAMPLE_RATE
_BYTES_PER_FILE = 4096


def write_flac(
    target: Path | BinaryIO,
    path: str,
    offset: float,
    duration: float,
    channel: int | None,
    comment: str = "",
) -> None:
    """Raises AudioError where the source does not decode."""
    file = os.fsencode(target) if isinstance(target, Path) else target
    try:
        with soundfile.SoundFile(file, "w", SAMPLE_RATE, 1, "PCM_16", format="FLAC") as flac:
            if comment:
                flac.comment = comment
            with reading_checked(path):  # libsndfile raises no OSError as it writes.
                for block in as_pcm(path, offset, duration, channel):
                    flac.write(block)
    except soundfile.LibsndfileError as error:
        raise UserError(
            f"{target} cannot be written ({error.error_string}) Check its disk's space and rights."
        ) from error


@contextmanager
def reading_checked(path: str) -> Iterator[None]:
    """A read error is not the row's fault and may pass, yet a merge without the row would stay."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"{path} was checked but cannot be read now ({error.strerror}). Run the command again."
        ) from error


def require_space(folder: Path, clips: int, seconds: float) -> None:
    """Refuse at once what would otherwise fill the disk hours later."""
    needed = seconds * _FLAC_BYTES_PER_SECOND + clips * _BYTES_PER_FILE
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"not enough disk space: {clips:,} clips ({seconds / 3600:,.2f} h) need about "
            f"{format_bytes(round(needed))} as 16 kHz FLAC, and {folder} has "
            f"{format_bytes(free)} free. Free some space, or set root= to a larger disk."
        )
