"""Digests, and writes that are whole or absent."""

import atexit
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_json(value: Any) -> str:
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path`, by one rename, if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        if not scratch.is_symlink():
            sync_to_disk(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        try:
            os.link(source.resolve(), scratch)
        except OSError:  # another file system, or one without hard links
            shutil.copyfile(source, scratch)


def is_writable(folder: Path) -> bool:
    """Whether files can be made in it, once it has been made itself."""
    return os.access(next(filter(os.path.exists, (folder, *folder.parents))), os.W_OK)


def writable(folder: Path) -> Path:
    """`folder`; or, where that is read-only, a stand-in that lasts as long as this process."""
    return folder if is_writable(folder) else _stand_ins() / digest_json(str(folder))[:16]


@cache
def _stand_ins() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="asrflow-"))
    # Forked workers end without running this.
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as scratch:
        text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
        # A path that is not UTF-8 holds lone surrogates; this writes them as JSON escapes.
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def cached_json(path: Path, make: Callable[[], Any]) -> Any:
    """The value kept at `path`. If that is missing or damaged, it is made and kept anew."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        entry = read_json(path)
        if digest_json(entry["value"]) == entry["sha256"]:
            return entry["value"]
    # Through JSON, so that the first caller gets what later ones will.
    value = json.loads(json.dumps(make()))
    if is_writable(path.parent):
        write_json(path, {"sha256": digest_json(value), "value": value})
    return value


def read_json_lines(path: Path) -> Iterator[dict[str, Any]]:
    """The records of a JSON-lines file that asrflow wrote itself."""
    with path.open("rb") as file:
        yield from map(json.loads, file)
