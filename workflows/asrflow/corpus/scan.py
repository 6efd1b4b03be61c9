"""Reading each source and checking its audio, through caches, to learn its content digest."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, compress
from pathlib import Path

import msgspec
import numpy as np
from xxhash import xxh3_128

from asrflow.base.console import progress
from asrflow.base.errors import UserError
from asrflow.base.parallel import batched, parallel_map
from asrflow.corpus.audio.check import check_file
from asrflow.corpus.audio.facts import (
    FACTS,
    KEYED_FACTS,
    Facts,
    FactsArray,
    FactsTable,
    Stamps,
    stamps_of,
)
from asrflow.corpus.audio.mirror import Mirror
from asrflow.corpus.readers.layouts import Layout, find_layout
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.settings import CorpusSettings, Source
from asrflow.corpus.source_cache import SourceCache, remove_abandoned
from asrflow.io.rows import SPLITS
from asrflow.io.textfile import is_undecoded

# Raise it when a check comes to give another result for the same file.
_CHECKS_VERSION = 4
_FILES_PER_TASK = {"full": 32, "header": 2000}
_SECONDS_BETWEEN_SAVES = 20.0
_decode_paths = msgspec.json.Decoder(list[str]).decode


@dataclass(frozen=True)
class Scan:
    """A source as it is now: its rows, in the cache, and the facts of each row's audio."""

    source: Source
    split: str
    name: str
    layout: Layout
    cache: SourceCache
    facts: FactsArray

    @property
    def digest(self) -> str:
        content = xxh3_128(self.cache.index.digest.encode())
        keyed = self.facts[list(KEYED_FACTS.names or ())].astype(KEYED_FACTS)
        content.update(keyed.view(np.uint8).data)
        return content.hexdigest()

    def batches(self) -> Iterator[tuple[bytes, FactsArray]]:
        """Encoded lists of `RawRow`s, each with the facts of its audio."""
        return ((rows, self.facts[places]) for rows, places in self.cache.encoded_rows())


def scan_sources(
    settings: CorpusSettings, language: str | None, cache_dir: Path, workers: int
) -> list[Scan]:
    """Every source, in the order train, dev, test. All are found before any is read."""
    found, made = [], made_audio(cache_dir)
    sources = {split: [*map(Mirror(made).source, getattr(settings, split))] for split in SPLITS}
    paths = {split: {source.path for source in sources[split]} for split in SPLITS}
    for split in SPLITS:
        for source, name in _named(sources[split], split):
            reading = Reading(source, split, made, settings.allow_commands, workers)
            others = (other for other in SPLITS if other != split and source.path in paths[other])
            reading.other_splits = tuple(others)
            found.append((reading, name, find_layout(reading, source.language(language))))
    return _scans(found, settings.check, cache_dir, workers)


def scan_one(source: Source, cache_dir: Path, workers: int) -> Scan:
    """A source that is no part of the corpus, checked in full."""
    source = Mirror(made := made_audio(cache_dir)).source(source)
    reading = Reading(source, "train", made, workers=workers)
    found = reading, source.path.stem, find_layout(reading, None)
    return _scans([found], "full", cache_dir, workers)[0]


def check_files(paths: Sequence[str], cache_dir: Path, workers: int) -> Iterator[Facts]:
    """Files of no source, checked in full. A merge of the same files need not open them again."""
    return map(Facts._make, _check(stamps_of(paths), paths, "full", cache_dir, workers).tolist())


def made_audio(cache_dir: Path) -> Path:
    return cache_dir / "made_audio"


def _named(sources: list[Source], split: str) -> Iterator[tuple[Source, str]]:
    """Sources are named after their files, and after their folders too where those are alike."""
    taken = Counter(source.name for source in sources if source.name)
    if twice := next((name for name in taken if taken[name] > 1), None):
        raise UserError(f"corpus.{split} has two sources named {twice!r}. Rename one of them.")
    stems = [Path(source.path.name.removesuffix(".gz")).stem for source in sources]
    namesakes = Counter(stems)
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
        if namesakes[stem] > 1:
            name = f"{source.path.parent.name}/{name}"
        while not source.name and name in taken:
            name += "+"
        taken[name] += 1
        yield source, source.name or name


def _scans(
    found: list[tuple[Reading, str, Layout]], level: str, cache_dir: Path, workers: int
) -> list[Scan]:
    """The audio of all is checked together, so that many small sources share the workers."""
    remove_abandoned(cache_dir / "sources")
    caches, stamps = [], [np.zeros(0, np.uint64)]
    for reading, name, layout in found:
        cache = SourceCache.of(reading, layout, cache_dir / "sources")
        own = [*_stamps(cache, reading, name, layout)]
        if reading.mirror.changes:  # A reader may have looked at audio that was not there yet.
            cache = SourceCache.of(
                reading := replace(reading, watched={}), layout, cache.file.parent
            )
            own = own if cache.is_filled else [*_stamps(cache, reading, name, layout)]
        caches.append(cache)
        stamps += own
    batches = (_decode_paths(encoded) for cache in caches for encoded in cache.encoded_paths())
    facts = _check(np.concatenate(stamps), chain.from_iterable(batches), level, cache_dir, workers)
    parts = np.split(facts, np.cumsum([cache.index.rows for cache in caches], dtype=int))
    return [
        Scan(reading.source, reading.split, name, layout, cache, part)
        for (reading, name, layout), cache, part in zip(found, caches, parts, strict=False)
    ]


def _stamps(cache: SourceCache, reading: Reading, name: str, layout: Layout) -> Iterator[Stamps]:
    def stamp_batch(encoded_paths: bytes) -> Stamps:
        return stamps_of(_decode_paths(encoded_paths))

    def downloaded(encoded_paths: bytes) -> bytes:
        if copies in encoded_paths:
            # What lies in a folder's copy is up to date already.
            inside = f"{reading.source.path}/"
            paths = _decode_paths(encoded_paths)
            reading.mirror.refresh(path for path in paths if not path.startswith(inside))
        return encoded_paths

    copies = msgspec.json.encode(reading.mirror.folder)[:-1]
    if not cache.is_filled:
        # Reading takes one core, and the others look at the files meanwhile.
        with closing(cache.fill(reading, layout, name)) as paths:
            yield from parallel_map(stamp_batch, map(downloaded, paths), reading.workers)
        return
    with progress(f"looking for changes in {name}", cache.index.rows, "files") as bar:
        for part in parallel_map(
            stamp_batch, map(downloaded, cache.encoded_paths()), reading.workers
        ):
            bar.advance(len(part))
            yield part


def _check(
    stamps: Stamps, paths: Iterable[str], level: str, cache_dir: Path, workers: int
) -> FactsArray:
    """The facts of each row's audio. Only files that the table does not know are opened."""
    table = FactsTable(cache_dir / "audio" / f"{level}-{_CHECKS_VERSION}")
    facts, known = table.look_up(stamps)
    if known.all():
        return facts

    def check(paths: list[str]) -> FactsArray:
        return np.array([check_file(path, level == "full") for path in paths], FACTS)

    unknown = np.flatnonzero(~known)
    _, first, inverse = np.unique(stamps[unknown], return_index=True, return_inverse=True)
    rows = np.sort(unknown[first])
    done, saved, saved_at = 0, 0, time.monotonic()
    is_wanted = np.bincount(rows).astype(bool).tobytes()
    tasks = batched(compress(paths, is_wanted), _FILES_PER_TASK[level])
    with progress("checking audio", len(rows), "files") as bar:
        for found in parallel_map(check, tasks, workers):
            facts[rows[done : done + len(found)]] = found
            done += len(found)
            bar.advance(len(found))
            if done == len(rows) or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                table.add(stamps[rows[saved:done]], facts[rows[saved:done]])
                saved, saved_at = done, time.monotonic()
    facts[unknown] = facts[unknown[first]][inverse]
    return facts
