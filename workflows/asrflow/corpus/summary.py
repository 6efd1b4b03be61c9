"""What a merge tells the user, from its metrics alone."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asrflow.base.console import note, say, say_table, warn
from asrflow.base.rows import SPLITS
from asrflow.corpus.records import Filtered
from asrflow.text.unspelt import describe_unspelt

_MOST_CHARACTERS_SHOWN = 40


def print_summary(metrics: dict[str, Any], folder: Path) -> None:
    sources = metrics["sources"]
    say_table(
        ("source", "split", "format", "rows in", "kept", "lost", "hours"),
        [
            (
                *(source[key] for key in ("name", "split", "format")),
                f"{source['rows_in']:,}",
                f"{source['rows']:,}",
                f"{source['rows_in'] - source['rows']:,}",
                f"{source['hours']:,.2f}",
            )
            for source in sources
        ],
    )
    if metrics["rejected"]:
        say_table(
            ("lost", "source", "split", "why"),
            [
                (f"{count:,}", source["name"], source["split"], reason)
                for source in sources
                for reason, count in source["rejected"].items()
            ],
        )
    say_table(
        ("split", "rows", "hours", "words", "speakers"),
        [
            (name, f"{s['rows']:,}", f"{s['hours']:,.2f}", f"{s['words']:,}", s["speakers"] or "-")
            for name, s in ((name, metrics[name]) for name in SPLITS)
        ],
    )
    if metrics["rejected"]:
        say(f"Every lost row, with its file, line and reason: {folder / 'rejected.jsonl'}")
    for remark in _remarks(metrics):
        say(remark)
    if unspelt := describe_unspelt(metrics, "The corpus"):
        say(unspelt)


def warn_of_surprises(metrics: dict[str, Any], folder: Path) -> None:
    """Said when the merge is built, so that it is seen before any training starts."""
    reasons: Counter[str] = Counter()
    for source in metrics["sources"]:
        reasons.update(source["rejected"])
    rows = sum(source["rows_in"] for source in metrics["sources"])
    rows -= reasons.pop(Filtered.OTHER_SPLIT, 0)
    if reasons:
        why = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common())
        warn(f"{reasons.total():,} of {rows:,} rows left out ({why}): {folder / 'rejected.jsonl'}")
    if unspelt := describe_unspelt(metrics, "the corpus"):
        warn(unspelt)
    for remark in _remarks(metrics):
        note(remark)


def _remarks(metrics: dict[str, Any]) -> Iterator[str]:
    if by := metrics["dev_cut_by"]:
        yield f"With no dev rows given, {metrics['dev']['rows']:,} were cut from train, by {by}."
    if corrected := metrics["corrected_durations"]:
        yield f"Stated durations corrected from the audio: {corrected:,}."
    if cancelled := metrics.get("cancelled_mixes"):
        yield f"Rows taken from one channel, since their channels cancel when mixed: {cancelled:,}."
    for name in ("dev", "test"):
        split = metrics[name]
        if empty := split.get("empty_rows"):
            yield (
                f"Rows of {name} with no text, where any output counts as insertions: "
                f"{empty:,} of {split['rows']:,}."
            )
        if shared := split["shared_speakers"]:
            yield f"Speakers of {name} who are also in train: {shared:,} of {split['speakers']:,}."
        if shared := split["shared_sentences"]:
            yield f"Sentences of {name} that are also in train: {shared:,} of {split['rows']:,}."
        if unseen := split["unseen_characters"]:
            more = " …" * (len(unseen) > _MOST_CHARACTERS_SHOWN)
            listed = " ".join(unseen[:_MOST_CHARACTERS_SHOWN])
            yield f"Characters of {name} that train lacks, so no model can write: {listed}{more}"
