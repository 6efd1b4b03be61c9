"""A sweep's trials ranked by dev error, read from its folder and the store."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.base.files import read_json, replacing, write_json
from asrflow.pipeline.evaluations import (
    compare_evaluations,
    describe_decoding,
    leading_rate,
)
from asrflow.pipeline.held_out import HELD_OUT
from asrflow.scoring.bootstrap import SIGNIFICANCE_LEVEL
from asrflow.store.artifact import Artifact
from asrflow.store.changes import format_value
from asrflow.store.store import Store
from asrflow.sweep.settings import differing_keys, settings_of
from asrflow.sweep.trial import TRIAL_FILE, read_result

SWEEP_FILE = "sweep.json"
CSV_FILE = "leaderboard.csv"
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


@dataclass
class Entry:
    number: int
    settings: dict[str, Any]
    error: str | None = None
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    reused: dict[str, bool] = field(default_factory=dict)
    seconds: float | None = None
    """What the sweep's own stages took to build, whenever that was."""
    decoding: str | None = None
    """How its model was scored, in words."""
    p_value: float | None = None
    """Of the gap to the best on dev, after Holm's correction for the number of trials."""
    significant: bool | None = None

    def scores(self, split: str) -> dict[str, Any]:
        evaluation = self.artifacts.get("evaluate")
        return (evaluation and evaluation.metrics[split]) or {}


@dataclass(frozen=True)
class Leaderboard:
    folder: Path
    targets: list[str]
    keys: list[str]
    """The settings that differ between trials."""
    rate: str
    entries: list[Entry]
    """Best first; those that failed come last."""

    @property
    def mixes_decodings(self) -> bool:
        return len({entry.decoding for entry in self.entries} - {None}) > 1

    def gap(self, entry: Entry) -> float | None:
        """How far this trial's dev error lies above the best."""
        if not entry.scores("dev"):
            return None
        return entry.scores("dev")[self.rate] - self.entries[0].scores("dev")[self.rate]

    def rows(self) -> list[dict[str, Any]]:
        """One flat record a trial, as in the CSV file. Rates are fractions."""
        return [self._row(entry) for entry in self.entries]

    def save_csv(self) -> None:
        rows = self.rows()
        # With a byte order mark, spreadsheets read the file as UTF-8.
        with (
            replacing(self.folder / CSV_FILE) as scratch,
            scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
        ):
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            for cells in (rows[0], *(row.values() for row in rows)):
                writer.writerow(map(_inert, cells))

    def _row(self, entry: Entry) -> dict[str, Any]:
        row = {"trial": entry.number, **{key: entry.settings.get(key) for key in self.keys}}
        if "evaluate" in self.targets:
            for split in HELD_OUT:
                scores = entry.scores(split)
                low, high = scores.get(f"{self.rate}_interval") or (None, None)
                row |= {f"{split}_{rate}": scores.get(rate) for rate in ("wer", "cer")}
                row |= {f"{split}_{self.rate}_low": low, f"{split}_{self.rate}_high": high}
            row |= {
                "gap_to_best": self.gap(entry),
                "p_value": entry.p_value,
                "significant": entry.significant,
                **({"scored_with": entry.decoding} if self.mixes_decodings else {}),
            }
        for stage in self.targets:
            row[f"{stage}_key"] = entry.artifacts[stage].key if stage in entry.artifacts else None
        return {**row, "seconds": entry.seconds, "error": entry.error}


def read_leaderboard(folder: Path, store: Store) -> Leaderboard:
    targets = read_json(folder / SWEEP_FILE)["targets"]
    entries = [_read_entry(trial, targets, store) for trial in _trial_folders(folder)]
    keys = differing_keys(entry.settings for entry in entries)
    evaluations = [entry.artifacts["evaluate"] for entry in entries if entry.scores("dev")]
    rate = leading_rate(evaluations[0]) if evaluations else "wer"
    entries.sort(key=lambda e: (e.error is not None, e.scores("dev").get(rate, math.inf)))
    _test_gaps([entry for entry in entries if entry.scores("dev")])
    return Leaderboard(folder, targets, keys, rate, entries)


def begin_sweep(folder: Path, targets: Sequence[str]) -> None:
    created = datetime.now(UTC).isoformat(timespec="microseconds")
    write_json(folder / SWEEP_FILE, {"targets": targets, "created": created})


def newest_sweep(root: Path, artifact: Artifact, or_later: bool = False) -> Path | None:
    """The last sweep with a trial that gave this artifact, `or_later` one that scored models."""
    records = {path.parent: read_json(path) for path in root.glob(f"sweeps/*/{SWEEP_FILE}")}
    for folder, record in sorted(records.items(), key=lambda item: item[1]["created"])[::-1]:
        if or_later and "evaluate" in record["targets"] and record["created"] > artifact.created:
            return folder
        if artifact.stage in record["targets"]:
            results = filter(None, map(read_result, _trial_folders(folder)))
            if any(r["stages"].get(artifact.stage, {}).get("key") == artifact.key for r in results):
                return folder
    return None


def _trial_folders(sweep: Path) -> list[Path]:
    folders = [path.parent for path in sweep.glob(f"*/{TRIAL_FILE}") if path.parent.name.isdigit()]
    return sorted(folders, key=lambda folder: int(folder.name))


def _read_entry(folder: Path, targets: list[str], store: Store) -> Entry:
    entry = Entry(int(folder.name), settings_of(read_json(folder / TRIAL_FILE)["overrides"]))
    result = read_result(folder) or {"error": "it has not finished"}
    if result["error"] is not None:
        return replace(entry, error=result["error"])
    artifacts = {}
    for stage, facts in result["stages"].items():
        try:
            found = store.find(stage, facts["key"])
        except UserError as error:
            return replace(entry, error=str(error))
        if found is None:
            return replace(entry, error=f"{stage}/{facts['key']} is no longer in the store")
        # A reused tokenizer was measured anew on the trial's own corpus.
        artifacts[stage] = found.with_metrics(facts["metrics"])
    evaluation = artifacts.get("evaluate")
    return replace(
        entry,
        artifacts=artifacts,
        decoding=describe_decoding(store, evaluation) if evaluation else None,
        reused={stage: facts["reused"] for stage, facts in result["stages"].items()},
        seconds=round(sum(artifacts[stage].seconds for stage in targets), 3),
    )


def _test_gaps(ranked: list[Entry]) -> None:
    if len(ranked) < 2:
        return
    best = ranked[0].artifacts["evaluate"]
    tested = [
        (comparison.p_value, entry)
        for entry in ranked[1:]
        if (comparison := compare_evaluations(best, entry.artifacts["evaluate"], "dev"))
    ]
    corrected = 0.0
    for index, (p_value, entry) in enumerate(sorted(tested, key=lambda pair: pair[0])):
        corrected = max(corrected, min(1.0, p_value * (len(tested) - index)))
        entry.p_value, entry.significant = corrected, corrected < SIGNIFICANCE_LEVEL


def _inert(cell: Any) -> Any:
    """A number as it is; anything else as text that no spreadsheet takes for a formula."""
    if cell is None or (isinstance(cell, int | float) and not isinstance(cell, bool)):
        return cell
    text = format_value(cell, digits=12)
    is_risky = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if is_risky else text
