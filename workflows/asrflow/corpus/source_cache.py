"""A source's rows as they were last read, in a file that knows when it is stale.

The first line is an `Index`. Two lines follow for each batch: its audio paths, then its rows. The
file ends with the stamps of all that was read for it.
"""

import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec
from xxhash import xxh3_128

from asrflow.base.console import progress
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json, replacing, writable
from asrflow.base.parallel import batched
from asrflow.base.urls import is_signed, without_secrets
from asrflow.corpus.audio.facts import stamp
from asrflow.corpus.readers.layouts import Layout, rows_of
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import RawRow

ROWS_PER_BATCH = 2000
# Raise it when a reader comes to give another result for the same file.
_READERS_VERSION = 4
_BYTES_AT_ONCE = 1 << 20
_SECONDS_UNTIL_ABANDONED = 24 * 3600


class Index(msgspec.Struct):
    rows: int = 0
    digest: str = ""
    size: int = 0


@dataclass
class SourceCache:
    file: Path
    source_path: Path
    index: Index
    """Empty until the cache is filled, where it was not fresh."""

    @classmethod
    def of(cls, reading: Reading, layout: Layout, folder: Path) -> "SourceCache":
        source = reading.source
        # Rows that point at made audio hold the workspace's own path.
        how = (source.path, source.format, source.audio_root, source.encoding, source.tiers)
        splits = (reading.split, reading.other_splits)
        made = (reading.runs_commands, reading.made_audio)
        identity = repr((_READERS_VERSION, layout.format, layout.paths, how, splits, made))
        file = folder / f"{digest_json(identity)[:32]}.jsonl"
        if not (index := _fresh_index(file)):
            file = writable(folder) / file.name
        return cls(file, source.path, index or Index())

    @property
    def is_filled(self) -> bool:
        return bool(self.index.digest)

    def fill(self, reading: Reading, layout: Layout, name: str) -> Generator[bytes, None, None]:
        """Read the source. Yields what `encoded_paths` will, so that work on them can begin."""
        encode, digest, count, size = msgspec.json.encode, xxh3_128(), 0, 0
        with (
            replacing(self.file) as scratch,
            scratch.open("wb") as file,
            progress(f"reading {name}", None) as bar,
        ):
            file.write(b" " * 127 + b"\n")  # Room for the index.
            for rows in batched(rows_of(reading, layout), ROWS_PER_BATCH):
                paths, encoded = encode([row.audio for row in rows]), encode(rows)
                if b"://" in encoded:  # in a further field, or in a line that could not be read
                    encoded = encode([*map(_without_secrets, rows)])
                digest.update(lines := b"%b\n%b\n" % (paths, encoded))
                count, size = count + len(rows), size + file.write(lines)
                bar.advance(len(rows))
                yield paths
            file.write(encode(reading.watched))
            file.seek(0)
            self.index = Index(count, digest.hexdigest(), size)
            file.write(encode(self.index))

    def encoded_paths(self) -> Iterator[bytes]:
        return self._lines(0)

    def encoded_rows(self) -> Iterator[tuple[bytes, slice]]:
        """Each batch, with its rows' places in the source."""
        for number, rows in enumerate(self._lines(1)):
            yield rows, slice(number * ROWS_PER_BATCH, (number + 1) * ROWS_PER_BATCH)

    def _lines(self, which: int) -> Iterator[bytes]:
        with suppress(FileNotFoundError), self.file.open("rb", buffering=1 << 20) as file:
            if msgspec.json.decode(file.readline(), type=Index).digest == self.index.digest:
                yield from islice(file, which, 2 * -(-self.index.rows // ROWS_PER_BATCH), 2)
                return
        raise UserError(f"{self.source_path} changed while it was merged. Run the command again.")


def _without_secrets(row: RawRow) -> RawRow:
    if row.problem:
        row.problem = row.problem[0], without_secrets(row.problem[1])
    for name, value in (extras := row.extras or {}).items():
        if isinstance(value, str) and is_signed(value):
            extras[name] = without_secrets(value)
    return row


def _fresh_index(cache_file: Path) -> Index | None:
    """None where the file is missing, stale or damaged."""
    try:
        with cache_file.open("rb") as file:
            index, digest = msgspec.json.decode(file.readline(), type=Index), xxh3_128()
            for done in range(0, index.size, _BYTES_AT_ONCE):
                digest.update(file.read(min(_BYTES_AT_ONCE, index.size - done)))
            watched = msgspec.json.decode(file.read(), type=dict[str, int])
    except (OSError, ValueError):
        return None
    is_fresh = all(stamp(path) == seen for path, seen in watched.items())
    return index if is_fresh and digest.hexdigest() == index.digest else None


def remove_abandoned(folder: Path) -> None:
    for partial in folder.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _SECONDS_UNTIL_ABANDONED:
                partial.unlink()
