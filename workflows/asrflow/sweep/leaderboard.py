"""A sweep's trials ranked by dev error, read from its folder and the store."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from hydra.core.override_parser.overrides_parser import OverridesParser

from asrflow.base.console import TextTable, format_rate, format_seconds
from asrflow.base.errors import UserError
from asrflow.base.files import read_json, replacing, write_json
from asrflow.pipeline.evaluations import compare_evaluations, describe_decoding
from asrflow.pipeline.held_out import HELD_OUT
from asrflow.scoring.bootstrap import SIGNIFICANCE_LEVEL
from asrflow.scoring.evaluation import EvaluationMetrics, SetScores
from asrflow.scoring.evaluation_tables import with_interval
from asrflow.store.artifact import Artifact
from asrflow.store.changes import format_value
from asrflow.store.store import Store
from asrflow.sweep.trial import TRIAL_FILE, TrialResult, read_result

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

    def scores(self, split: str) -> SetScores | None:
        evaluation = self.artifacts.get("evaluate")
        return EvaluationMetrics.of(evaluation).splits.get(split) if evaluation else None

    def rate(self, split: str, metric: str) -> float | None:
        return scores.rate(metric) if (scores := self.scores(split)) else None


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
        own, best = (each.rate("dev", self.rate) for each in (entry, self.entries[0]))
        return None if own is None or best is None else own - best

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
                low, high = scores.interval(self.rate) if scores else (None, None)
                row |= {f"{split}_{rate}": entry.rate(split, rate) for rate in ("wer", "cer")}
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


class _Sweep(msgspec.Struct):
    targets: list[str]
    created: str


def _read_sweep(folder: Path) -> _Sweep:
    return msgspec.convert(read_json(folder / SWEEP_FILE), _Sweep)


def read_leaderboard(folder: Path, store: Store) -> Leaderboard:
    targets = _read_sweep(folder).targets
    entries = [_read_entry(trial, targets, store) for trial in _trial_folders(folder)]
    keys = differing_keys(entry.settings for entry in entries)
    evaluations = [entry.artifacts["evaluate"] for entry in entries if entry.scores("dev")]
    rate = EvaluationMetrics.of(evaluations[0]).primary_metric if evaluations else "wer"
    entries.sort(key=lambda e: (e.error is not None, not e.scores("dev"), e.rate("dev", rate)))
    _test_gaps([entry for entry in entries if entry.scores("dev")])
    return Leaderboard(folder, targets, keys, rate, entries)


def begin_sweep(folder: Path, targets: Sequence[str]) -> None:
    created = datetime.now(UTC).isoformat(timespec="microseconds")
    write_json(folder / SWEEP_FILE, {"targets": targets, "created": created})


def newest_sweep(root: Path, artifact: Artifact, or_later: bool = False) -> Path | None:
    """The last sweep with a trial that gave this artifact, `or_later` one that scored models."""
    sweeps = {path.parent: _read_sweep(path.parent) for path in root.glob(f"sweeps/*/{SWEEP_FILE}")}
    for folder, sweep in sorted(sweeps.items(), key=lambda item: item[1].created)[::-1]:
        if or_later and "evaluate" in sweep.targets and sweep.created > artifact.created:
            return folder
        if artifact.stage in sweep.targets:
            for result in filter(None, map(read_result, _trial_folders(folder))):
                if (made := result.stages.get(artifact.stage)) and made.key == artifact.key:
                    return folder
    return None


def _trial_folders(sweep: Path) -> list[Path]:
    folders = [path.parent for path in sweep.glob(f"*/{TRIAL_FILE}") if path.parent.name.isdigit()]
    return sorted(folders, key=lambda folder: int(folder.name))


def _read_entry(folder: Path, targets: list[str], store: Store) -> Entry:
    entry = Entry(int(folder.name), settings_of(read_json(folder / TRIAL_FILE)["overrides"]))
    result = read_result(folder) or TrialResult("it has not finished", {})
    if result.error is not None:
        return replace(entry, error=result.error)
    artifacts = {}
    for stage, facts in result.stages.items():
        try:
            found = store.find(stage, facts.key)
        except UserError as error:
            return replace(entry, error=str(error))
        if found is None:
            return replace(entry, error=f"{stage}/{facts.key} is no longer in the store")
        # A reused tokenizer was measured anew on the trial's own corpus.
        artifacts[stage] = found.with_metrics(facts.metrics)
    evaluation = artifacts.get("evaluate")
    return replace(
        entry,
        artifacts=artifacts,
        decoding=describe_decoding(store, evaluation) if evaluation else None,
        reused={stage: facts.reused for stage, facts in result.stages.items()},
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


def leaderboard_table(board: Leaderboard) -> TextTable:
    rate = board.rate.upper()
    is_scored = "evaluate" in board.targets
    scores = [f"dev {rate} (95 % interval)", "gap to best", f"test {rate}"] if is_scored else []
    if names_decoding := is_scored and board.mixes_decodings:
        scores.append("scored with")
    header = ["trial", *board.keys, *scores, "time", board.targets[0]]
    rows = []
    for entry in board.entries:
        row = [str(entry.number), *(format_value(entry.settings.get(key)) for key in board.keys)]
        if entry.error is not None:
            rows.append([*row, "failed", *[""] * (len(header) - len(row) - 1)])
            continue
        if is_scored:
            test = format_rate(entry.rate("test", board.rate))
            row += [with_interval(entry.scores("dev"), board.rate), _gap(board, entry), test]
        if names_decoding:
            row.append(entry.decoding or "-")
        rows.append(
            [*row, format_seconds(entry.seconds or 0), entry.artifacts[board.targets[0]].key]
        )
    return header, rows


def _gap(board: Leaderboard, entry: Entry) -> str:
    gap = board.gap(entry)
    if gap is None:
        return "-"
    if entry is board.entries[0]:
        return "best"
    if entry.p_value is None:
        return f"{100 * gap:+.2f}, on other references"
    verdict = "significant" if entry.significant else "not significant"
    return f"{100 * gap:+.2f}, {verdict} (p={entry.p_value:.2g})"


def settings_of(overrides: Sequence[str]) -> dict[str, Any]:
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return {override.key_or_group: override.value() for override in parsed}


def differing_keys(trials: Iterable[dict[str, Any]]) -> list[str]:
    all_settings = list(trials)
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    return [key for key in keys if len({repr(each.get(key)) for each in all_settings}) > 1]
