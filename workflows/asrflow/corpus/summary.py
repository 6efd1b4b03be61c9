"""What a merge tells the user, from its metrics alone."""

from collections.abc import Iterator
from pathlib import Path

from asrflow.base.console import note, say, say_table, warn
from asrflow.corpus.metrics import MergeMetrics, SourceMetrics
from asrflow.corpus.records import ALIGN_ADVICE, Filtered

_MOST_CHARACTERS_SHOWN = 40
_MOST_TEACHERS_SHOWN = 5
# The shares of narrow-band rows from which a held-out source, and train, count as narrow-band.
_MOSTLY, _ENOUGH_TO_LEARN = 0.5, 0.1


def print_summary(metrics: MergeMetrics, folder: Path) -> None:
    sources = metrics.sources
    say_table(
        ("source", "split", "format", "rows in", "kept", "lost", "hours", "bandwidth"),
        [
            (
                source.name,
                source.split,
                source.format,
                f"{source.rows_in:,}",
                f"{source.rows:,}",
                f"{source.rows_in - source.rows:,}",
                f"{source.hours:,.2f}",
                _kilohertz(source),
            )
            for source in sources
        ],
    )
    if metrics.rejected:
        say_table(
            ("lost", "source", "split", "why"),
            [
                (f"{count:,}", source.name, source.split, reason)
                for source in sources
                for reason, count in source.rejected.items()
            ],
        )
    say_table(
        ("split", "rows", "hours", "words", "speakers"),
        [
            (name, f"{s.rows:,}", f"{s.hours:,.2f}", f"{s.words:,}", s.speakers or "-")
            for name, s in metrics.splits.items()
        ],
    )
    if metrics.rejected:
        say(f"Every lost row, with its file, line and reason: {folder / 'rejected.jsonl'}")
    for remark in (*_remarks(metrics), *_warnings(metrics)):
        say(remark)
    if metrics.unspelt.count:
        say(metrics.unspelt.describe("The corpus"))


def warn_of_surprises(metrics: MergeMetrics, folder: Path) -> None:
    """Said when the merge is built, so that it is seen before any training starts."""
    reasons = metrics.reasons()
    rows = sum(source.rows_in for source in metrics.sources)
    rows -= reasons.pop(Filtered.OTHER_SPLIT, 0)
    if reasons:
        why = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common())
        warn(f"{reasons.total():,} of {rows:,} rows left out ({why}): {folder / 'rejected.jsonl'}")
    if metrics.unspelt.count:
        warn(metrics.unspelt.describe("the corpus"))
    for remark in _remarks(metrics):
        note(remark)
    for warning in _warnings(metrics):
        warn(warning)


def _kilohertz(source: SourceMetrics) -> str:
    return f"{hertz / 1000:.1f} kHz" if (hertz := source.bandwidth_hz) else "-"


def _labelled(metrics: MergeMetrics, name: str) -> str:
    split = metrics.splits[name]
    teachers = [f"{teacher} ({rows:,})" for teacher, rows in split.teachers.items()]
    more = ", …" if len(teachers) > _MOST_TEACHERS_SHOWN else ""
    return (
        f"Model-labelled rows of {name}: {split.model_labelled:,} of {split.rows:,}, "
        f"by {', '.join(teachers[:_MOST_TEACHERS_SHOWN])}{more}."
    )


def _warnings(metrics: MergeMetrics) -> Iterator[str]:
    """Of what makes the scores mislead, or the model unfit for the audio that it is tested on."""
    for name in ("dev", "test"):
        if metrics.splits[name].model_labelled:
            yield (
                f"{_labelled(metrics, name)} A score on them is agreement with the teacher, not "
                "accuracy. Use transcripts that a person has checked."
            )
    if metrics.train.model_labelled and not metrics.dev.rows:
        yield "There is no dev set, as model-labelled rows are never cut for one. Set corpus.dev."
    training = metrics.sources_of("train")
    hours = [source.hours * (source.weight or 1) for source in training]
    narrow = sum(h * s.narrow_band for h, s in zip(hours, training, strict=True))
    for source in metrics.sources if narrow < _ENOUGH_TO_LEARN * sum(hours) else ():
        if source.split != "train" and source.narrow_band > _MOSTLY:
            yield (
                f"The {source.split} source {source.name} is narrow-band "
                f"({_kilohertz(source)}), as from a telephone, and train is not. Add such audio "
                "to train, or simulate it with augment.telephone_probability=0.5."
            )


def _remarks(metrics: MergeMetrics) -> Iterator[str]:
    for name, by in (("dev", metrics.dev_cut_by), ("test", metrics.test_cut_by)):
        if by:
            rows = metrics.splits[name].rows
            yield f"With no {name} rows given, {rows:,} were cut from train, by {by}."
    if too_long := metrics.reasons()[Filtered.TOO_LONG]:
        yield f"Rows left out for their length: {too_long:,}. {ALIGN_ADVICE}"
    if metrics.train.model_labelled:
        yield _labelled(metrics, "train")
    if metrics.removed_tags:
        tags = ", ".join(f"{tag} ({count:,})" for tag, count in metrics.commonest_tags.items())
        yield (
            f"Tags removed from the text: {metrics.removed_tags:,}, most often {tags}. "
            "If those are spoken words, set text.remove_tags=false."
        )
    if corrected := metrics.corrected_durations:
        yield f"Stated durations corrected from the audio: {corrected:,}."
    if cancelled := metrics.cancelled_mixes:
        yield f"Rows taken from one channel, since their channels cancel when mixed: {cancelled:,}."
    for name, split in (("dev", metrics.dev), ("test", metrics.test)):
        if empty := split.empty_rows:
            yield (
                f"Rows of {name} with no text, where any output counts as insertions: "
                f"{empty:,} of {split.rows:,}."
            )
        if shared := split.shared_speakers:
            yield f"Speakers of {name} who are also in train: {shared:,} of {split.speakers:,}."
        if shared := split.shared_sentences:
            yield f"Sentences of {name} that are also in train: {shared:,} of {split.rows:,}."
        if unseen := split.unseen_characters:
            more = " …" if len(unseen) > _MOST_CHARACTERS_SHOWN else ""
            listed = " ".join(unseen[:_MOST_CHARACTERS_SHOWN])
            yield f"Characters of {name} that train lacks, so no model can write: {listed}{more}"
