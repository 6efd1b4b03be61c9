"""Where every row went: into a split, or into `rejected.jsonl` with a reason."""

import shutil
from collections import Counter
from pathlib import Path
from typing import BinaryIO

import msgspec

from asrflow.base.console import short_path
from asrflow.base.errors import UserError
from asrflow.base.files import replacing
from asrflow.corpus.audio.bandwidth import BandwidthSample
from asrflow.corpus.metrics import SourceMetrics
from asrflow.corpus.records import ALIGN_ADVICE, Broken, Filtered, Objection, Rejection, Utterance
from asrflow.corpus.scan import Scan

_BROKEN = frozenset(reason.value for reason in Broken)
_NOT_MEANT = (
    *(Filtered.OTHER_SPLIT, Filtered.SKIPME, Filtered.COMMENT),
    *(Filtered.NO_SPEECH, Filtered.NOT_SCORED, Filtered.OTHER_TIER, Filtered.UNUSED),
)
"""The source itself leaves these out, so they must not water its broken rows down."""
_REMEDIES: dict[str, str] = {
    Broken.MISSING: "If the clips have moved, fix the paths or set the source's audio_root.",
    Broken.COMMAND: "If you trust the commands in this source, set corpus.allow_commands=true.",
    Broken.ENCODING: "Save the file as UTF-8, or set the source's encoding, such as cp1252.",
    Broken.NO_TEXT: "Put each transcript in a field named text, or in a file named as its audio.",
    Broken.NO_AUDIO: "Put each audio path in a field named audio_filepath.",
    Broken.SILENT: "Check the rows' files, times and channels, or remove those rows.",
    Broken.STALE_HEADER: "Write the files anew with an audio editor, which mends their headers.",
    Broken.SHORTER: "Durations are in seconds; correct them, or leave them out.",
    Broken.PAST_END: "Offsets and durations are in seconds, from the start of the named file.",
}
_GENERAL_REMEDY = "Mend those rows, or raise the limit to go on without them."


class SourceAccount:
    def __init__(self, scan: Scan) -> None:
        self.scan, self._seconds, self._bandwidth = scan, 0.0, BandwidthSample()
        self.rejected: Counter[str] = Counter()
        self.first: dict[str, Rejection] = {}
        self.metrics = SourceMetrics(
            name=scan.name,
            split=scan.split,
            path=str(scan.layout.location),
            format=scan.layout.format,
            weight=scan.source.weight,
            text=scan.source.text,
            rows_in=len(scan.facts),
        )

    def keep(self, rows: list[Utterance], split: str) -> None:
        if self.scan.split == "train" and split == "dev":
            self.metrics.moved_to_dev += len(rows)
        if self.scan.split == "train" and split == "test":
            self.metrics.moved_to_test += len(rows)
        self._bandwidth.see(rows)
        self._seconds += sum([row.seconds for row in rows])
        self.metrics.rows += len(rows)
        self.metrics.converted += sum([row.converted for row in rows])

    def closed(self, merge_folder: Path) -> SourceMetrics:
        metrics = self.metrics
        metrics.hours, metrics.rejected = self._seconds / 3600, dict(self.rejected.most_common())
        metrics.bandwidth_hz, metrics.narrow_band = self._bandwidth.measure(merge_folder)
        return metrics

    def describe(self, rejected: Counter[str]) -> list[str]:
        counts = {why: f"{n:,}" for why, n in rejected.most_common()}
        digits, width = (max(map(len, texts), default=0) for texts in (counts.values(), counts))
        return [
            f"  {count:>{digits}}  {why:{width}}  first: {self._place(self.first[why])}"
            for why, count in counts.items()
        ]

    def _place(self, rejection: Rejection) -> str:
        place = f"line {rejection.line}, {short_path(rejection.detail)}".removesuffix(", ")
        is_the_source = rejection.file == str(self.scan.layout.location)
        return place if is_the_source else f"{short_path(rejection.file)}, {place}"


class Ledger:
    """Writes `rejected.jsonl`, and stops the run where too much is lost."""

    def __init__(self, file: BinaryIO, scans: list[Scan], failure_copy: Path) -> None:
        self._file, self._failure_copy = file, failure_copy
        self.accounts = [SourceAccount(scan) for scan in scans]

    def reject(self, account: SourceAccount, rejection: Rejection) -> None:
        account.rejected[rejection.reason] += 1
        account.first.setdefault(rejection.reason, rejection)
        origin = {"split": account.scan.split, "source": account.scan.name}
        self._file.write(msgspec.json.encode(msgspec.structs.asdict(rejection) | origin) + b"\n")

    def without(
        self, source: int, rows: list[Utterance], objections: dict[int, Objection]
    ) -> list[Utterance]:
        """Reject the rows at these places, and return the others."""
        if not objections:
            return rows
        for place, objection in sorted(objections.items()):
            self.reject(self.accounts[source], Rejection.of(rows[place], *objection))
        return [row for place, row in enumerate(rows) if place not in objections]

    def enforce(self, max_bad_fraction: float) -> None:
        lines: list[str] = []
        reasons: Counter[str] = Counter()
        for account in self.accounts:
            bad = Counter({key: n for key, n in account.rejected.items() if key in _BROKEN})
            rows = len(account.scan.facts) - sum(account.rejected[why] for why in _NOT_MEANT)
            if bad and bad.total() / rows > max_bad_fraction:
                reasons += bad
                place = short_path(account.scan.layout.location)
                lines.append(
                    f"{bad.total():,} of {rows:,} rows of {place} "
                    f"cannot be used (limit: corpus.max_bad_fraction={max_bad_fraction:g})"
                )
                lines += account.describe(bad)
        if lines:
            raise self._failure(lines, _REMEDIES.get(reasons.most_common()[0][0], _GENERAL_REMEDY))

    def nothing_left(self, split: str) -> UserError:
        accounts = [account for account in self.accounts if account.scan.split == split]
        paths = ", ".join(short_path(account.scan.layout.location) for account in accounts)
        if not any(account.rejected for account in accounts):
            return UserError(f"corpus.{split} has no rows: {paths} is empty. Name another source.")
        lines = [f"no rows of corpus.{split} are left ({paths})"]
        for account in accounts:
            lines += account.describe(account.rejected)
        remedy = "Mend those rows, or change the setting that leaves them out."
        if any(account.rejected[Filtered.TOO_LONG] for account in accounts):
            remedy += f" {ALIGN_ADVICE}"
        if any(account.rejected[Filtered.OTHER_TIER] for account in accounts):
            remedy += " Name the tiers to use, as in {path:FOLDER,tiers:[NAME]}."
        return self._failure(lines, remedy)

    def _failure(self, lines: list[str], remedy: str) -> UserError:
        self._file.flush()
        with replacing(self._failure_copy) as scratch:
            shutil.copyfile(self._file.name, scratch)
        ending = f"All of them: {short_path(self._failure_copy)}. {remedy}"
        return UserError("\n".join([*lines, ending]))
