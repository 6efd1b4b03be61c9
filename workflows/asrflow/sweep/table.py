"""A leaderboard in words, for the terminal and the report."""

from typing import Any

from asrflow.base.console import format_rate, format_seconds
from asrflow.store.changes import format_value
from asrflow.sweep.leaderboard import Entry, Leaderboard


def leaderboard_table(board: Leaderboard) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each trial."""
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
            test = format_rate(entry.scores("test").get(board.rate))
            row += [with_interval(entry.scores("dev"), board.rate), _gap(board, entry), test]
            row += [entry.decoding or "-"] * names_decoding
        rows.append(
            [*row, format_seconds(entry.seconds or 0), entry.artifacts[board.targets[0]].key]
        )
    return header, rows


def with_interval(scores: dict[str, Any], rate: str) -> str:
    text = format_rate(scores.get(rate))
    if interval := scores.get(f"{rate}_interval"):
        return f"{text} ({100 * interval[0]:.2f} to {100 * interval[1]:.2f})"
    return text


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
