"""Pairing hypotheses with references: by their ids, or line by line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.scoring.fields import Transcript

_FEWEST_NUMBERED_LINES = 3


@dataclass(frozen=True)
class TranscriptFile:
    path: Path
    rows: list[Transcript]

    def ids(self, form: int, with_channel: bool = True) -> list[str]:
        return [row.ids[form] + (row.channel if with_channel else "") for row in self.rows]

    @property
    def forms(self) -> range:
        return range(len(self.rows[0].ids))


Matched = tuple[list[str | None], list[str]]
"""The hypothesis of each reference, in its order, and the ids of those that have no reference."""


def distinct_ids(file: TranscriptFile) -> list[str]:
    """The rows' ids, in the first form that tells all of them apart."""
    for ids in map(file.ids, file.forms):
        if len(set(ids)) == len(ids):
            return ids
    first_rows: dict[str, Transcript] = {}
    for name, row in zip(file.ids(0), file.rows, strict=True):
        if (first := first_rows.setdefault(name, row)) is not row:
            break
    raise UserError(
        f"{file.path}, line {row.line}: the id {name!r} is also on line {first.line}. "
        "Every line needs an id of its own."
    )


def refuse_doubtful_ids(files: Sequence[TranscriptFile]) -> None:
    """A first word passes for an id if the lines are numbered, or another file has that id."""
    if not (doubtful := [file for file in files if _doubts(file)]):
        return
    certain = (row for file in files for row in file.rows if not row.id_is_in_doubt)
    known = {name for row in certain for name in row.ids}
    for file in doubtful:
        if row := next((row for row in _doubts(file) if row.ids[0] not in known), None):
            raise UserError(
                f"{file.path}, line {row.line}: is {row.ids[0][:40]!r} an id, or a word of the "
                "text? Give --format kaldi if each line begins with an id, or --format lines if "
                "the files have no ids and are to be compared line by line."
            )


def _doubts(file: TranscriptFile) -> list[Transcript]:
    numbers = {int(name) for name in file.ids(0) if name.isdecimal() and len(name) < 20}
    is_numbered = len(numbers) == len(file.rows) >= _FEWEST_NUMBERED_LINES
    if is_numbered and max(numbers) - min(numbers) < 2 * len(numbers):
        return []
    return [row for row in file.rows if row.id_is_in_doubt]


def match_by_id(references: TranscriptFile, hypotheses: TranscriptFile) -> Matched:
    """By whichever form of the ids pairs the most rows without confusing any two."""
    names = distinct_ids(hypotheses)
    wanted, offered = max(
        _comparable_ids(references, hypotheses),
        key=lambda sides: len({*sides[0]} & {*sides[1]}),
        default=([], []),
    )
    if {*wanted}.isdisjoint(offered):
        raise UserError(
            f"{references.path} and {hypotheses.path} have no id in common: their first are "
            f"{references.ids(0)[0][:80]!r} and {names[0][:80]!r}. Check the files, name their "
            "format with --format, or compare them line by line with --format lines."
        )
    places = {name: place for place, name in enumerate(offered)}
    texts = [hypotheses.rows[places.pop(name)].text if name in places else None for name in wanted]
    return texts, [names[place] for place in places.values()]


def _comparable_ids(*files: TranscriptFile) -> Iterator[list[list[str]]]:
    # A file that names no channels can still tell the rows apart by their paths.
    naming_channels = sum(any(row.channel for row in file.rows) for file in files)
    for with_channel in (True, False) if naming_channels == 1 else (True,):
        for form in files[0].forms:
            sides = [file.ids(form, with_channel) for file in files]
            if all(len(set(ids)) == len(ids) for ids in sides):
                yield sides


def without_surplus_lines(files: Sequence[TranscriptFile]) -> list[TranscriptFile]:
    """Cut to one length. An empty line is a row, except after the end of another file."""
    shortest = min(files, key=lambda file: len(file.rows))
    for file in files:
        if any(row.text.strip() for row in file.rows[len(shortest.rows) :]):
            raise UserError(
                f"{file.path} has {len(file.rows):,} lines and {shortest.path} has "
                f"{len(shortest.rows):,}, so they cannot be compared line by line. Give each "
                "reference one hypothesis, an empty line where nothing was recognised."
            )
    return [TranscriptFile(file.path, file.rows[: len(shortest.rows)]) for file in files]
