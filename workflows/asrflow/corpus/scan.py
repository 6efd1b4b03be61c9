"""Reading each source and checking its audio, through caches, to learn its content digest."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from xxhash import xxh3_128

from asrflow.base.console import progress
from asrflow.base.errors import UserError
from asrflow.base.files import digest_json, replacing
from asrflow.base.manifest import SPLITS
from asrflow.base.parallel import batched, parallel_map
from asrflow.corpus.audio.facts import FACTS, FactsArray, FactsTable, Stamps, stamp, stamps_of
from asrflow.corpus.readers.context import Reading, is_undecoded
from asrflow.corpus.readers.formats import read_rows
from asrflow.corpus.readers.layouts import Layout, find_layout
from asrflow.corpus.settings import CorpusSettings, Source

ROWS_PER_BATCH = 2000
# Raise one when a reader or a check comes to give another result for the same file.
_READERS_VERSION = 2
_CHECKS_VERSION = 1
_FILES_PER_TASK = {"full": 32, "header": 2000}
_SECONDS_BETWEEN_SAVES = 20.0
_SECONDS_UNTIL_ABANDONED = 24 * 3600
_decode_paths = msgspec.json.Decoder(list[str]).decode


class _Index(msgspec.Struct):
    """The first line of a source's cache file.

    Two lines follow for each batch: its audio paths, then its rows.
    """

    rows: int
    digest: str
    size: int


@dataclass(frozen=True)
class Scan:
    """A source as it is now: its rows, in the cache, and the facts of each row's audio."""

    source: Source
    split: str
    name: str
    layout: Layout
    cache_file: Path
    rows_digest: str
    facts: FactsArray

    @property
    def digest(self) -> str:
        content = xxh3_128(self.rows_digest.encode())
        content.update(self.facts.view(np.uint8).data)
        return content.hexdigest()

    def batches(self) -> Iterator[tuple[bytes, FactsArray]]:
        """Encoded lists of `RawRow`s, each with the facts of its audio."""
        for number, rows in enumerate(self._lines(1)):
            yield rows, self.facts[number * ROWS_PER_BATCH : (number + 1) * ROWS_PER_BATCH]

    def encoded_paths(self) -> Iterator[bytes]:
        return self._lines(0)

    def _lines(self, which: int) -> Iterator[bytes]:
        with suppress(FileNotFoundError), self.cache_file.open("rb", buffering=1 << 20) as file:
            if (
                index := msgspec.json.decode(file.readline(), type=_Index)
            ).digest == self.rows_digest:
                yield from islice(file, which, 2 * -(-index.rows // ROWS_PER_BATCH), 2)
                return
        raise UserError(f"{self.source.path} changed while it was merged. Run the command again.")


def scan_sources(
    settings: CorpusSettings, language: str | None, cache_dir: Path, workers: int
) -> list[Scan]:
    """Every source, in the order train, dev, test. All are found before any is read."""
    found = []
    for split in SPLITS:
        for source, name in _named(getattr(settings, split), split):
            reading = Reading(
                source, split, made_audio(cache_dir), settings.allow_commands, workers
            )
            found.append((reading, name, find_layout(reading, language)))
    scans = [_read(reading, name, layout, cache_dir / "sources") for reading, name, layout in found]
    return [_with_facts(scan, settings.check, cache_dir, workers) for scan in scans]


def scan_one(source: Source, cache_dir: Path, workers: int) -> Scan:
    """A source that is no part of the corpus, checked in full."""
    reading = Reading(source, "train", made_audio(cache_dir), False, workers)
    scan = _read(reading, source.path.stem, find_layout(reading, None), cache_dir / "sources")
    return _with_facts(scan, "full", cache_dir, workers)


def _with_facts(scan: Scan, level: str, cache_dir: Path, workers: int) -> Scan:
    table = FactsTable(cache_dir / "audio" / f"{level}-{_CHECKS_VERSION}")
    return replace(scan, facts=_check(scan, table, level, workers))


def made_audio(cache_dir: Path) -> Path:
    return cache_dir / "made_audio"


def _named(sources: list[Source], split: str) -> Iterator[tuple[Source, str]]:
    """Sources are named after their files, and after their folders too where those are alike."""
    taken = [source.name for source in sources if source.name]
    if twice := next((name for name in taken if taken.count(name) > 1), None):
        raise UserError(f"corpus.{split} has two sources named {twice!r}. Rename one of them.")
    stems = [Path(source.path.name.removesuffix(".gz")).stem for source in sources]
    for source, stem in zip(sources, stems, strict=True):
        if not source.path.exists():
            raise UserError(
                f"corpus.{split}: {source.path} does not exist. Name a manifest or a corpus folder."
            )
        if is_undecoded(str(source.path)):
            raise UserError(f"corpus.{split}: {str(source.path)!a} is not UTF-8. Rename it.")
        if source.audio_root and not source.audio_root.is_dir():
            raise UserError(f"corpus.{split}: audio_root {source.audio_root} is not a folder.")
        name = source.path.name if source.path.is_dir() else stem
        if stems.count(stem) > 1:
            name = f"{source.path.parent.name}/{name}"
        while not source.name and name in taken:
            name += "+"
        taken.append(name)
        yield source, source.name or name


def _read(reading: Reading, name: str, layout: Layout, folder: Path) -> Scan:
    source = reading.source
    # Rows that point at made audio hold the workspace's own path.
    made = reading.made_audio if reading.runs_commands or layout.format == "lhotse" else None
    how = (source.audio_root, source.encoding, reading.split, reading.runs_commands, made)
    identity = repr((_READERS_VERSION, layout.format, layout.paths, how))
    cache_file = folder / f"{digest_json(identity)[:32]}.jsonl"
    index = _fresh_index(cache_file) or _write_cache(reading, layout, cache_file, name)
    facts = np.zeros(index.rows, FACTS)
    return Scan(source, reading.split, name, layout, cache_file, index.digest, facts)


def _fresh_index(cache_file: Path) -> _Index | None:
    """The file ends with the stamps of all that was read for it."""
    try:
        with cache_file.open("rb") as file:
            index = msgspec.json.decode(file.readline(), type=_Index)
            file.seek(index.size, os.SEEK_CUR)
            watched = msgspec.json.decode(file.read(), type=dict[str, int])
    except (OSError, ValueError):
        return None
    return index if all(stamp(path) == seen for path, seen in watched.items()) else None


def _write_cache(reading: Reading, layout: Layout, cache_file: Path, name: str) -> _Index:
    for abandoned in cache_file.parent.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - abandoned.stat().st_mtime > _SECONDS_UNTIL_ABANDONED:
                abandoned.unlink()
    encode, digest, count, size = msgspec.json.encode, xxh3_128(), 0, 0
    with (
        replacing(cache_file) as scratch,
        scratch.open("wb") as file,
        progress(f"reading {name}", None) as bar,
    ):
        file.write(b" " * 127 + b"\n")  # Room for the index.
        for rows in batched(read_rows(reading, layout.format, layout.paths), ROWS_PER_BATCH):
            lines = b"%b\n%b\n" % (encode([row.audio for row in rows]), encode(rows))
            digest.update(lines)
            count, size = count + len(rows), size + file.write(lines)
            bar.advance(len(rows))
        file.write(encode(reading.watched))
        file.seek(0)
        file.write(encode(index := _Index(count, digest.hexdigest(), size)))
    return index


def _check(scan: Scan, table: FactsTable, level: str, workers: int) -> FactsArray:
    """The facts of each row's audio. Only files that the table does not know are opened."""
    stamps = _stamps(scan, workers)
    facts, known = table.look_up(stamps)
    if known.all():
        return facts
    from asrflow.corpus.audio.check import check_file

    def check(paths: list[str]) -> FactsArray:
        return np.array([check_file(path, level == "full") for path in paths], FACTS)

    unknown = np.flatnonzero(~known)
    _, first, inverse = np.unique(stamps[unknown], return_index=True, return_inverse=True)
    rows = np.sort(unknown[first])
    done, saved, saved_at = 0, 0, time.monotonic()
    tasks = batched(_paths_at(scan, rows), _FILES_PER_TASK[level])
    with progress(f"checking audio of {scan.name}", len(rows), "files") as bar:
        for found in parallel_map(check, tasks, workers):
            facts[rows[done : done + len(found)]] = found
            done += len(found)
            bar.advance(len(found))
            if done == len(rows) or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                table.add(stamps[rows[saved:done]], facts[rows[saved:done]])
                saved, saved_at = done, time.monotonic()
    facts[unknown] = facts[unknown[first]][inverse]
    return facts


def _stamps(scan: Scan, workers: int) -> Stamps:
    def stamp_batch(encoded: bytes) -> Stamps:
        return stamps_of(_decode_paths(encoded))

    parts = [np.zeros(0, np.uint64)]
    with progress(f"looking for changes in {scan.name}", len(scan.facts), "files") as bar:
        for part in parallel_map(stamp_batch, scan.encoded_paths(), workers):
            parts.append(part)
            bar.advance(len(part))
    return np.concatenate(parts)


def _paths_at(scan: Scan, rows: np.ndarray) -> Iterator[str]:
    for number, encoded in enumerate(scan.encoded_paths()):
        start = number * ROWS_PER_BATCH
        low, high = np.searchsorted(rows, (start, start + ROWS_PER_BATCH))
        if high > low:
            yield from map(_decode_paths(encoded).__getitem__, (rows[low:high] - start).tolist())
