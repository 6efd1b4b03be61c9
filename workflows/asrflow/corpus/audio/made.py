"""Audio that had to be made, by a command, by mixing or by unpacking, and is kept in the cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from asrflow.base.files import digest_file, digest_json, is_writable, replacing, writable


def made_once(
    folder: Path, recipe: Any, write: Callable[[Path], object], suffix: str = ".wav"
) -> Path:
    """The file that `write` makes of `recipe`. It is made again if it has changed since."""
    path = folder / f"{digest_json(recipe)[:32]}{suffix}"
    checksum = path.with_suffix(".sha256")
    if path.exists() and checksum.exists() and checksum.read_bytes() == digest_file(path).encode():
        return path
    if not is_writable(folder):
        return made_once(writable(folder), recipe, write, suffix)
    # A file with no checksum is kept: a command that dithers would give other samples.
    if checksum.exists() or not path.exists():
        with replacing(path) as scratch:
            write(scratch)
    with replacing(checksum) as scratch:
        scratch.write_text(digest_file(path))
    return path
