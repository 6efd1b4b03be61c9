"""From scanned sources to the merged manifests, a batch of rows at a time."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec
import numpy as np

from asrflow.base.console import progress
from asrflow.base.errors import UserError
from asrflow.base.parallel import parallel_map
from asrflow.corpus.accounts import Ledger
from asrflow.corpus.audio.converted import LINK_NAME, LISTING_NAME, ConvertedAudio
from asrflow.corpus.holdout import Cut, Cutter, HeldOutAudio
from asrflow.corpus.judge import Judge, at_original
from asrflow.corpus.metrics import MergeMetrics
from asrflow.corpus.records import Broken, Filtered, Objection, Utterance
from asrflow.corpus.scan import Scan
from asrflow.corpus.settings import CorpusSettings, is_of_parent_domain
from asrflow.corpus.split_writer import SplitWriter
from asrflow.io.rows import SPLITS, merged_manifest
from asrflow.text.normalise import Normaliser
from asrflow.text.settings import TextSettings
from asrflow.text.unspelt import UnspeltNumbers

_MOST_TAGS_SHOWN = 10
_decode_rows = msgspec.msgpack.Decoder(list[Utterance]).decode
_decode_row = msgspec.msgpack.Decoder(Utterance).decode
_split_rows = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_Batch = tuple[int, list[Utterance]]
"""Rows, with the number of their source."""


@dataclass(frozen=True)
class MergePlan:
    scans: list[Scan]
    corpus: CorpusSettings
    text: TextSettings
    converts_training_audio: bool
    converted_audio: ConvertedAudio
    temporary_audio: Path
    failure_copy: Path


def merge(plan: MergePlan, folder: Path) -> MergeMetrics:
    """Fill `folder` and return the metrics. Rows keep the order of their sources."""
    with ExitStack() as files:
        return _Merger(plan, folder, files.enter_context).run()


class _Merger:
    def __init__(self, plan: MergePlan, folder: Path, keep_open: Callable[[Any], Any]) -> None:
        self._plan, self._folder, self._unspelt = plan, folder, UnspeltNumbers(plan.text)
        rejected = keep_open((folder / "rejected.jsonl").open("wb"))
        self._ledger = Ledger(rejected, plan.scans, plan.failure_copy)
        self._spools = {s: _Spool(keep_open(TemporaryFile(dir=folder))) for s in SPLITS}  # noqa: SIM115
        self._writers = {
            split: SplitWriter(keep_open(merged_manifest(folder, split).open("wb")), self._unspelt)
            for split in SPLITS
        }
        self._held_out = HeldOutAudio()
        self._tags: Counter[str] = Counter()

    def run(self) -> MergeMetrics:
        corpus = self._plan.corpus
        for split in ("dev", "test"):
            for source, rows, _ in self._judged(split):
                self._hold_out(split, source, rows)
        cuts = self._gather_training()
        self._ledger.enforce(corpus.max_bad_fraction)
        failures = self._convert()
        for split in SPLITS:
            self._write(split, failures, list(cuts.values()) if split == "train" else [])
        self._ledger.enforce(corpus.max_bad_fraction)
        if corpus.train and not self._writers["train"].rows:
            raise self._ledger.nothing_left("train")
        train, dev, test = self._writers.values()
        sources = [account.closed(self._folder) for account in self._ledger.accounts]
        return MergeMetrics(
            train=train.metrics(),
            dev=dev.compared_with(train),
            test=test.compared_with(train),
            rejected=sum(sum(source.rejected.values()) for source in sources),
            corrected_durations=sum(source.corrected_durations for source in sources),
            cancelled_mixes=sum(source.cancelled_mixes for source in sources),
            dev_cut_by=cuts["dev"].by if "dev" in cuts else None,
            test_cut_by=cuts["test"].by if "test" in cuts else None,
            sources=sources,
            unspelt=self._unspelt.metrics(),
            removed_tags=self._tags.total(),
            commonest_tags=dict(self._tags.most_common(_MOST_TAGS_SHOWN)),
        )

    def _judged(self, split: str) -> Iterator[tuple[int, list[Utterance], bytes]]:
        """The number of a source and a batch of its sound rows, decoded and not."""
        plan, temporary = self._plan, os.path.join(self._plan.temporary_audio, "")
        for source, account in enumerate(self._ledger.accounts):
            if (scan := account.scan).split != split:
                continue
            normalise = Normaliser(plan.text.overridden(scan.source.text))
            judge = Judge(plan.corpus, normalise, scan, temporary)
            with progress(f"merging {scan.name}", len(scan.facts)) as bar:
                for verdicts in parallel_map(judge, scan.batches(), plan.corpus.worker_count):
                    account.metrics.corrected_durations += verdicts.corrected_durations
                    account.metrics.cancelled_mixes += verdicts.cancelled_mixes
                    self._tags.update(verdicts.tags)
                    for rejection in verdicts.rejected:
                        self._ledger.reject(account, rejection)
                    rows = _decode_rows(verdicts.kept)
                    bar.advance(len(rows) + len(verdicts.rejected))
                    yield source, rows, verdicts.kept

    def _hold_out(self, split: str, source: int, rows: list[Utterance]) -> None:
        self._held_out.add(rows)
        self._spools[split].add(source, rows)

    def _gather_training(self) -> dict[str, Cut]:
        """Returns the splits that were cut from it."""
        corpus, spool = self._plan.corpus, self._spools["train"]
        seen: set[int] = set()
        sizes = {
            "dev": (corpus.dev_fraction, corpus.dev_max_hours),
            "test": (corpus.test_fraction, corpus.test_max_hours),
        }
        sizes = {s: size for s, size in sizes.items() if size[0] and not self._spools[s].rows}
        cutter = Cutter()
        for source, rows, encoded in self._judged("train"):
            duplicates = _duplicates(rows, seen) if corpus.drop_duplicates else {}
            kept = self._ledger.without(source, rows, duplicates | self._held_out.leaks(rows))
            spool.add(source, kept, encoded if kept is rows else None)
            if sizes:
                cutter.see(kept, not is_of_parent_domain(self._ledger.accounts[source].scan.name))
        cuts: dict[str, Cut] = {}
        for split, size in sizes.items():
            if cut := cutter.cut(*size, earlier=cuts.get("dev")):
                cuts[split] = cut
                for source, rows in spool.few(cut.takes):
                    self._hold_out(split, source, rows)
            elif split == "test" and spool.rows:
                raise UserError(
                    "corpus.test_fraction: too few rows are left to cut a test set from, and "
                    "model-labelled rows are never taken. Set corpus.test, or the fraction to 0."
                )
        return cuts

    def _convert(self) -> dict[str, Broken]:
        target, listing = self._plan.converted_audio, self._folder / LISTING_NAME
        if not self._list_conversions(listing, but_for=()):
            listing.unlink()
            return {}
        (self._folder / LINK_NAME).symlink_to(os.path.relpath(target.folder, self._folder))
        if failures := target.complete(listing):
            self._list_conversions(listing, but_for=failures)
        return failures

    def _list_conversions(self, listing: Path, but_for: Iterable[str]) -> bool:
        """Returns whether there are any."""
        listed = set(map(hash, but_for))
        with listing.open("wb") as file:
            for split, spool in self._spools.items():
                takes_all = split != "train" or self._plan.converts_training_audio
                for row in spool.to_convert():
                    key = hash(row.audio_id)
                    if key not in listed and (takes_all or not row.can_seek):
                        listed.add(key)
                        file.write(msgspec.json.encode((row.audio_id, row.clip)) + b"\n")
            return file.tell() > 0

    def _write(self, split: str, failures: dict[str, Broken], cuts: list[Cut]) -> None:
        """`cuts` took some of this split's rows, which the others may overlap."""
        spool, taken = self._spools[split], np.any([cut.takes for cut in cuts], axis=0)
        with progress(f"writing {split}", spool.rows - int(taken.sum())) as bar:
            for source, rows in spool.all_but(taken) if cuts else spool:
                bar.advance(len(rows))
                if split == "train" and not self._plan.converts_training_audio:
                    rows = list(map(at_original, rows))
                leaks = self._held_out.leaks(rows) if cuts else {}
                rows = self._ledger.without(source, rows, _unconverted(rows, failures) | leaks)
                self._ledger.accounts[source].keep(rows, split)
                self._writers[split].write(rows)


class _Spool:
    """Batches of rows that wait on disk for the next pass."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._batches: list[tuple[int, int, slice]] = []
        self.rows, self._has_conversions = 0, False

    def add(self, source: int, rows: list[Utterance], encoded: bytes | None = None) -> None:
        """`encoded` spares the encoding, where the rows are already at hand in that form."""
        size = self._file.write(encoded or msgspec.msgpack.encode(rows))
        self._batches.append((source, size, slice(self.rows, self.rows + len(rows))))
        self.rows += len(rows)
        self._has_conversions |= any(row.converted for row in rows)

    def __iter__(self) -> Iterator[_Batch]:
        return ((source, _decode_rows(encoded)) for source, encoded, _ in self._read())

    def to_convert(self) -> Iterator[Utterance]:
        for _, rows in self if self._has_conversions else ():
            yield from (row for row in rows if row.converted)

    def few(self, wanted: np.ndarray) -> Iterator[_Batch]:
        """The wanted rows, without the cost of decoding the rest."""
        for source, encoded, places in self._read():
            chosen = compress(_split_rows(encoded), wanted[places].tolist())
            yield source, list(map(_decode_row, chosen))

    def all_but(self, unwanted: np.ndarray) -> Iterator[_Batch]:
        for source, encoded, places in self._read():
            yield source, list(compress(_decode_rows(encoded), (~unwanted[places]).tolist()))

    def _read(self) -> Iterator[tuple[int, bytes, slice]]:
        self._file.seek(0)
        return ((source, self._file.read(size), places) for source, size, places in self._batches)


def _duplicates(rows: list[Utterance], seen: set[int]) -> dict[int, Objection]:
    found: dict[int, Objection] = {}
    for place, row in enumerate(rows):
        if (key := hash((row.audio_id, row.text))) in seen:
            found[place] = Filtered.DUPLICATE, ""
        seen.add(key)
    return found


def _unconverted(rows: list[Utterance], failures: dict[str, Broken]) -> dict[int, Objection]:
    return {
        place: (failures[row.audio_id], row.clip.path)
        for place, row in enumerate(rows)
        if row.converted and row.audio_id in failures
    }
