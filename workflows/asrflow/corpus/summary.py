"""What a merge tells the user, from its metrics alone."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asrflow.base.console import note, say, say_table, warn
from asrflow.corpus.records import ALIGN_ADVICE, Filtered
from asrflow.io.rows import SPLITS
from asrflow.text.unspelt import describe_unspelt

_MOST_CHARACTERS_SHOWN = 40
_MOST_TEACHERS_SHOWN = 5
# The shares of narrow-band rows from which a held-out source, and train, count as narrow-band.
_MOSTLY, _ENOUGH_TO_LEARN = 0.5, 0.1


def print_summary(metrics: dict[str, Any], folder: Path) -> None:
    sources = metrics["sources"]
    say_table(
        ("source", "split", "format", "rows in", "kept", "lost", "hours", "bandwidth"),
        [
            (
                *(source[key] for key in ("name", "split", "format")),
                f"{source['rows_in']:,}",
                f"{source['rows']:,}",
                f"{source['rows_in'] - source['rows']:,}",
                f"{source['hours']:,.2f}",
                _kilohertz(source),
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
    for remark in (*_remarks(metrics), *_warnings(metrics)):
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
    for warning in _warnings(metrics):
        warn(warning)


def _kilohertz(source: dict[str, Any]) -> str:
    return f"{hertz / 1000:.1f} kHz" if (hertz := source.get("bandwidth_hz")) else "-"


def _labelled(metrics: dict[str, Any], name: str) -> str:
    split = metrics[name]
    teachers = [f"{teacher} ({rows:,})" for teacher, rows in split["teachers"].items()]
    more = ", …" * (len(teachers) > _MOST_TEACHERS_SHOWN)
    return (
        f"Model-labelled rows of {name}: {split['model_labelled']:,} of {split['rows']:,}, "
        f"by {', '.join(teachers[:_MOST_TEACHERS_SHOWN])}{more}."
    )


def _warnings(metrics: dict[str, Any]) -> Iterator[str]:
    """Of what makes the scores mislead, or the model unfit for the audio that it is tested on."""
    for name in ("dev", "test"):
        if metrics[name].get("model_labelled"):
            yield (
                f"{_labelled(metrics, name)} A score on them is agreement with the teacher, not "
                "accuracy. Use transcripts that a person has checked."
            )
    if metrics["train"].get("model_labelled") and not metrics["dev"]["rows"]:
        yield "There is no dev set, as model-labelled rows are never cut for one. Set corpus.dev."
    training = [source for source in metrics["sources"] if source["split"] == "train"]
    hours = [source["hours"] * (source["weight"] or 1) for source in training]
    narrow = sum(h * s.get("narrow_band", 0) for h, s in zip(hours, training, strict=True))
    for source in metrics["sources"] if narrow < _ENOUGH_TO_LEARN * sum(hours) else ():
        if source["split"] != "train" and source.get("narrow_band", 0) > _MOSTLY:
            yield (
                f"The {source['split']} source {source['name']} is narrow-band "
                f"({_kilohertz(source)}), as from a telephone, and train is not. Add such audio "
                "to train, or simulate it with augment.telephone_probability=0.5."
            )


def _remarks(metrics: dict[str, Any]) -> Iterator[str]:
    for name in ("dev", "test"):
        if by := metrics.get(f"{name}_cut_by"):
            rows = metrics[name]["rows"]
            yield f"With no {name} rows given, {rows:,} were cut from train, by {by}."
    if too_long := sum(s["rejected"].get(Filtered.TOO_LONG, 0) for s in metrics["sources"]):
        yield f"Rows left out for their length: {too_long:,}. {ALIGN_ADVICE}"
    if metrics["train"].get("model_labelled"):
        yield _labelled(metrics, "train")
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
