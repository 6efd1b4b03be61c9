"""From scanned sources to the merged manifests, a batch of rows at a time."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from asrflow.base.console import progress
from asrflow.base.parallel import parallel_map
from asrflow.base.rows import SPLITS, merged_manifest
from asrflow.corpus.accounts import COUNTED, Ledger, SourceAccount, SplitWriter
from asrflow.corpus.audio.converted import LINK_NAME, LISTING_NAME, ConvertedAudio
from asrflow.corpus.holdout import DevCut, DevCutter, HeldOutAudio
from asrflow.corpus.judge import Judge, at_original
from asrflow.corpus.records import Broken, Filtered, Rejection, Utterance
from asrflow.corpus.scan import Scan
from asrflow.corpus.settings import CorpusSettings
from asrflow.corpus.spool import Spool, decode_rows
from asrflow.text.normalise import Normaliser
from asrflow.text.settings import TextSettings


@dataclass(frozen=True)
class MergePlan:
    scans: list[Scan]
    corpus: CorpusSettings
    text: TextSettings
    converts_training_audio: bool
    converted_audio: ConvertedAudio
    temporary_audio: Path
    failure_copy: Path
    workers: int


def merge(plan: MergePlan, folder: Path) -> dict[str, Any]:
    """Fill `folder` and return the metrics. Rows keep the order of their sources."""
    with ExitStack() as stack:
        rejected = stack.enter_context((folder / "rejected.jsonl").open("wb"))
        files = {s: stack.enter_context(merged_manifest(folder, s).open("wb")) for s in SPLITS}
        spools = {s: Spool(stack.enter_context(tempfile.TemporaryFile(dir=folder))) for s in SPLITS}
        ledger = Ledger(rejected, plan.scans, plan.failure_copy)
        writers = {split: SplitWriter(file) for split, file in files.items()}
        return _Merger(plan, folder, ledger, spools, writers).run()


class _Merger:
    def __init__(
        self,
        plan: MergePlan,
        folder: Path,
        ledger: Ledger,
        spools: dict[str, Spool],
        writers: dict[str, SplitWriter],
    ) -> None:
        self._plan, self._folder, self._ledger = plan, folder, ledger
        self._spools, self._writers = spools, writers
        self._normaliser = Normaliser(plan.text)
        self._held_out = HeldOutAudio()

    def run(self) -> dict[str, Any]:
        corpus = self._plan.corpus
        for split in ("dev", "test"):
            self._gather_held_out(split)
        cut = self._gather_training()
        self._ledger.enforce(corpus.max_bad_fraction)
        self._write(self._convert(), cut)
        self._ledger.enforce(corpus.max_bad_fraction)
        if corpus.train and not self._writers["train"].rows:
            raise self._ledger.nothing_left("train")
        metrics: dict[str, Any] = {s: writer.metrics() for s, writer in self._writers.items()}
        for split in ("dev", "test"):
            metrics[split] |= self._writers[split].compared_with(self._writers["train"])
        accounts = self._ledger.accounts
        return metrics | {
            "rejected": sum(account.rejected.total() for account in accounts),
            **{name: sum(account.counts[name] for account in accounts) for name in COUNTED},
            "dev_cut_by": cut.by if cut else None,
            "sources": [account.metrics() for account in accounts],
        }

    def _judged(self, split: str) -> Iterator[tuple[int, list[Utterance], bytes]]:
        """The number of a source and a batch of its sound rows, decoded and not."""
        plan, temporary = self._plan, os.path.join(self._plan.temporary_audio, "")
        for source, account in enumerate(self._ledger.accounts):
            if (scan := account.scan).split != split:
                continue
            judge = Judge(plan.corpus, self._normaliser, scan, temporary)
            with progress(f"merging {scan.name}", len(scan.facts)) as bar:
                for verdicts in parallel_map(judge, scan.batches(), plan.workers):
                    account.counts += verdicts.counts
                    for rejection in verdicts.rejected:
                        self._ledger.reject(account, rejection)
                    rows = decode_rows(verdicts.kept)
                    bar.advance(len(rows) + len(verdicts.rejected))
                    yield source, rows, verdicts.kept

    def _gather_held_out(self, split: str) -> None:
        for source, rows, encoded in self._judged(split):
            for row in rows:
                self._held_out.add(row)
            self._spools[split].add(source, rows, encoded)

    def _gather_training(self) -> DevCut | None:
        corpus = self._plan.corpus
        seen: set[int] = set()
        cutter = None if self._spools["dev"].rows else DevCutter()

        def objection(row: Utterance) -> tuple[str, str] | None:
            if place := self._held_out.overlap(row):
                return Filtered.HELD_OUT, place
            if corpus.drop_duplicates:
                if (key := hash((row.audio_id, row.text))) in seen:
                    return Filtered.DUPLICATE, ""
                seen.add(key)
            return None

        for source, rows, encoded in self._judged("train"):
            # Most batches lose no row, which is much quicker to find for all of them at once.
            keys = {hash((row.audio_id, row.text)) for row in rows if corpus.drop_duplicates}
            repeats = corpus.drop_duplicates and (
                len(keys) < len(rows) or not seen.isdisjoint(keys)
            )
            if repeats or self._held_out.may_overlap(rows):
                rows = self._without(objection, self._ledger.accounts[source], rows)
                self._spools["train"].add(source, rows)
            else:
                seen |= keys
                self._spools["train"].add(source, rows, encoded)
            if cutter:
                cutter.see(rows)
        cut = cutter.cut(corpus.dev_fraction, corpus.dev_max_hours) if cutter else None
        if cut:
            self._move_to_dev(cut)
        return cut

    def _move_to_dev(self, cut: DevCut) -> None:
        for source, moved in self._spools["train"].few(cut.takes):
            for row in moved:
                self._held_out.add(row)
            self._spools["dev"].add(source, moved)

    def _convert(self) -> dict[str, Broken]:
        splits = SPLITS if self._plan.converts_training_audio else ("dev", "test")
        if not (spools := [self._spools[s] for s in splits if self._spools[s].conversions]):
            return {}
        target, listing = self._plan.converted_audio, self._folder / LISTING_NAME

        def list_conversions(but_for: Iterable[str]) -> None:
            listed = set(map(hash, but_for))
            with listing.open("wb") as file:
                for row in (row for spool in spools for _, rows in spool for row in rows):
                    if row.converted and (key := hash(row.audio_id)) not in listed:
                        listed.add(key)
                        file.write(msgspec.json.encode((row.audio_id, row.clip)) + b"\n")

        (self._folder / LINK_NAME).symlink_to(os.path.relpath(target.folder, self._folder))
        list_conversions(but_for=())
        if failures := target.complete(listing):
            list_conversions(but_for=failures)
        return failures

    def _write(self, failures: dict[str, Broken], cut: DevCut | None) -> None:
        def failed(row: Utterance) -> tuple[str, str] | None:
            reason = failures.get(row.audio_id)
            return (reason, row.clip.path) if reason and row.converted else None

        def leaks(row: Utterance) -> tuple[str, str] | None:
            place = self._held_out.overlap(row)
            return (Filtered.HELD_OUT, place) if place else None

        for split, spool in self._spools.items():
            leaving = cut.takes if cut and split == "train" else None
            total = spool.rows - (0 if leaving is None else int(leaving.sum()))
            with progress(f"writing {split}", total) as bar:
                for source, rows in spool if leaving is None else spool.all_but(leaving):
                    bar.advance(len(rows))
                    account = self._ledger.accounts[source]
                    if leaving is not None and self._held_out.may_overlap(rows):
                        rows = self._without(leaks, account, rows)
                    if failures:
                        rows = self._without(failed, account, rows)
                    if split == "train" and not self._plan.converts_training_audio:
                        rows = list(map(at_original, rows))
                    account.keep(rows)
                    account.moved_to_dev += len(rows) * (split != account.scan.split)
                    self._writers[split].write(rows)

    def _without(
        self,
        objection: Callable[[Utterance], tuple[str, str] | None],
        account: SourceAccount,
        rows: list[Utterance],
    ) -> list[Utterance]:
        kept = []
        for row in rows:
            if found := objection(row):
                self._ledger.reject(account, Rejection.of(row, *found))
            else:
                kept.append(row)
        return kept
