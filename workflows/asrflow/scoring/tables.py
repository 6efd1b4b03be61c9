"""The values of `analysis` as plain text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from asrflow.base.console import format_rate, format_table, printable
from asrflow.scoring.errors import GAP

_LINE_WIDTH = 100
_WORST_GROUPS = 10

Scores = Mapping[str, Any]


def rate_names(by_character: bool) -> tuple[str, str]:
    """The leading rate, then the other."""
    return ("cer", "wer") if by_character else ("wer", "cer")


def format_scores(title: str, scores: Mapping[str, Scores], by_character: bool) -> str:
    """One line for each result of `overall_scores`."""
    lead, other = rate_names(by_character)
    counts = ("errors", "words", "substitutions", "insertions", "deletions", "rows")
    with_intervals = (lead, "mer") if any("mer" in score for score in scores.values()) else (lead,)
    header = [cell for name in with_intervals for cell in (name.upper(), "95 % interval")]
    return format_table(
        (title, *header, other.upper(), "errors", "words", "sub", "ins", "del", "rows"),
        (
            (
                label,
                *(cell for name in with_intervals for cell in _rate_and_interval(score, name)),
                format_rate(score[other]),
                *(f"{score[name]:,}" for name in counts),
            )
            for label, score in scores.items()
        ),
    )


def format_comparison(first: str, second: str, comparison: Scores, by_character: bool) -> str:
    difference, rate = comparison["difference"], rate_names(by_character)[0].upper()
    if difference == 0:
        return f"{first} and {second} have the same {rate}: no significant difference."
    better, worse = (second, first) if difference < 0 else (first, second)
    verdict = "significant" if comparison["significant"] else "not significant"
    low, high = sorted(100 * (-end if difference < 0 else end) for end in comparison["interval"])
    return (
        f"The {rate} of {better} is {100 * abs(difference):.2f} points below that of {worse} "
        f"(95 % interval: {low:.2f} to {high:.2f}). "
        f"The difference is {verdict} (paired bootstrap, p = {comparison['p_value']:.2g})."
    )


def format_analysis(title: str, analysis: Scores, by_character: bool) -> str:
    return "\n\n".join(_sections(title, analysis, by_character))


def _sections(title: str, analysis: Scores, by_character: bool) -> Iterator[str]:
    lead = rate_names(by_character)[0]
    for grouping in ("source", "speaker", "duration"):
        groups = list(analysis[f"by_{grouping}"].items())
        heading = f"{title} by {grouping}"
        if grouping == "speaker" and len(groups) > _WORST_GROUPS:
            heading += f", worst {_WORST_GROUPS} of {len(groups):,}"
            groups = sorted(groups, key=lambda group: -group[1][lead])[:_WORST_GROUPS]
        if len(groups) > 1:
            yield format_groups(heading, dict(groups), by_character)
    if analysis["confusions"]:
        yield format_table(
            (f"{title}: said", "recognised as", "times"),
            (
                (_visible(pair["reference"]), _visible(pair["hypothesis"]), pair["count"])
                for pair in analysis["confusions"][:_WORST_GROUPS]
            ),
        )
    for row in analysis["worst_rows"][:5]:
        lines = format_alignment(row["alignment"], "" if by_character else " ")
        yield f"{title}: {row['errors']} wrong in {row['id']}\n{lines}"


def format_groups(title: str, groups: Mapping[str, Scores], by_character: bool) -> str:
    lead, other = rate_names(by_character)
    return format_table(
        (title, lead.upper(), other.upper(), "words", "rows"),
        (
            (
                label,
                format_rate(score[lead]),
                format_rate(score[other]),
                f"{score['words']:,}",
                f"{score['rows']:,}",
            )
            for label, score in groups.items()
        ),
    )


def format_alignment(pairs: Sequence[Sequence[str]], separator: str = " ") -> str:
    """Reference over hypothesis, with S, I or D under each error."""
    blocks: list[list[tuple[str, ...]]] = [[]]
    used = 0
    for expected, found in pairs:
        mark = "" if expected == found else "I" if expected == GAP else "D" if found == GAP else "S"
        cells = (printable(expected) or "*", printable(found) or "*", mark)
        width = max(map(cell_len, cells))
        if used and used + width > _LINE_WIDTH:
            blocks.append([])
            used = 0
        blocks[-1].append(tuple(cell + " " * (width - cell_len(cell)) for cell in cells))
        used += width + len(separator)
    return "\n".join(
        f"  {label:<5}{separator.join(line)}".rstrip()
        for block in blocks
        for label, line in zip(("ref", "hyp", ""), zip(*block, strict=True), strict=True)
    )


def _rate_and_interval(score: Scores, name: str) -> tuple[str, str]:
    if name not in score:
        return "-", "-"
    low, high = score[f"{name}_interval"]
    return format_rate(score[name]), f"{100 * low:.2f} to {100 * high:.2f} %"


def _visible(unit: str) -> str:
    return {GAP: "(nothing)", " ": "(space)"}.get(unit, unit)
