"""How often boosted phrases were recognised, and how often they were written unsaid."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from asrflow.scoring.analysis import ScoredRow


def phrase_scores(
    phrases: Iterable[str], rows: Sequence[ScoredRow], by_character: bool
) -> tuple[dict[str, Any], dict[str, dict[str, int]]]:
    """The totals, and the counts of each phrase that occurs.

    In each row, a phrase is recognised as often as both sides have it. What the hypothesis has
    beyond that are false alarms.
    """

    def units(text: str) -> tuple[str, ...]:
        return tuple("".join(text.split()) if by_character else text.split())

    wanted = {units(phrase): phrase for phrase in phrases}
    lengths = set(map(len, wanted))

    def find(text: str) -> Counter[str]:
        row = units(text)
        runs = (row[start : start + n] for n in lengths for start in range(len(row) - n + 1))
        return Counter(wanted[run] for run in runs if run in wanted)

    counts: dict[str, Counter[str]] = {n: Counter() for n in ("said", "recognised", "false_alarms")}
    for row in rows:
        said, written = find(row.reference), find(row.hypothesis)
        counts["said"].update(said)
        counts["recognised"].update(said & written)
        counts["false_alarms"].update(written - said)
    totals = {name: counter.total() for name, counter in counts.items()}
    recall = totals["recognised"] / totals["said"] if totals["said"] else None
    occurring = sorted(counts["said"] | counts["false_alarms"])
    by_phrase = {phrase: {name: counts[name][phrase] for name in counts} for phrase in occurring}
    return {"recall": recall, **totals}, by_phrase
