"""Leaving out the rows that a corpus itself sets aside: for another split, or with `_skipme`."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from asrflow.base.errors import UserError
from asrflow.corpus.records import Filtered, RawRow
from asrflow.io.records import keys_named

SPLIT_WORDS = {
    "train": {"train", "training"},
    "dev": {"dev", "val", "valid", "validation", "development"},
    "test": {"test", "eval"},
}
# A value with several of these words, such as Kaldi's train_dev, has the first one's label.
_LABELS = {
    "test": {"test", "testing", "testset", "tst", "holdout", "heldout"},
    "eval": {"eval", "evaluation"},
    "dev": SPLIT_WORDS["dev"] | {"devel", "devset", "validate"},
    "train": SPLIT_WORDS["train"] | {"trainset", "trn"},
}
_SPLIT_NAMES = ("split", "set", "subset", "partition", "data_split", "dataset_split", "split_name")
_OTHER, _NO_FIELD = "other", "no field"
_NOT_SET = ("false", "0", "nan", "none", "null")
_SPLIT_FOLDER = re.compile(
    r"(?:partial-)?([a-z]+?)(?:[-_. ]?(?:set|data|split|clean|other|\d+h?(?!\d)))*", re.IGNORECASE
)


@lru_cache(maxsize=1024)
def split_named(name: str) -> str | None:
    """For a name that says no more than that: `Train`, `dev-clean`, but not `train_station`."""
    word = match[1].lower() if (match := _SPLIT_FOLDER.fullmatch(name)) else ""
    return next((split for split, words in SPLIT_WORDS.items() if word in words), None)


def selected(read: Callable[[], Iterator[RawRow]], path: Path, split: str) -> Iterator[RawRow]:
    """Every row of `read()`. One that `split` must not use has that as its problem.

    What a row's label means depends on the other rows' labels, so a file with labels is read twice.
    """
    taken: set[str] | None = None
    # A row with no label is no dev or test row if a later one has that label, so look ahead now.
    if split != "train":
        taken = _labels_taken(read, path, split)
    for row in read():
        if row.extras or taken:
            label, detail = _label(row.extras)
            if taken is None and label != _NO_FIELD:
                taken = _labels_taken(read, path, split)
            if taken and label not in taken and (row.extras is not None or not row.problem):
                row.problem = Filtered.OTHER_SPLIT, detail
            elif (mark := (row.extras or {}).get("_skipme")) and str(mark).lower() not in _NOT_SET:
                row.problem = Filtered.SKIPME, str(mark)[:120]
        yield row


def _labels_taken(read: Callable[[], Iterator[RawRow]], path: Path, split: str) -> set[str]:
    """The labels of the rows that `split` takes; none where it takes all rows."""
    labels = {_label(row.extras)[0] for row in read() if row.extras or not row.problem}
    if not labels & _LABELS.keys():
        return set()
    # A file of one split is used for what it is given for, but test rows are never trained on.
    if len(labels) == 1 and (split != "train" or labels <= {"train", "dev"}):
        return set()
    if split == "train":
        return {"train", _NO_FIELD} if "train" in labels else {_OTHER, _NO_FIELD}
    # `eval` is whichever held-out split has no other name.
    if taken := labels & {split} or labels & {"eval"}:
        return taken
    raise UserError(
        f"corpus.{split}: {path} has no {split} rows; its splits are "
        f"{', '.join(sorted(labels & _LABELS.keys()))}. Name another source, or leave it out."
    )


def _label(fields: dict[str, Any] | None) -> tuple[str, str]:
    """The row's label, and the field that gives it."""
    keys = keys_named(tuple(fields), _SPLIT_NAMES) if fields else ()
    # The rows of a merged manifest have been given their split already.
    if not fields or not keys or ("source" in fields and len(str(fields.get("audio_id"))) >= 32):
        return _NO_FIELD, "it names no split"
    values = {key: str(fields[key])[:60] for key in keys}
    key = next((key for key in keys if _label_of(values[key]) != _OTHER), keys[0])
    return _label_of(values[key]), f"{key} is {values[key]!r}"


@lru_cache(maxsize=256)
def _label_of(value: str) -> str:
    words = set(re.findall("[a-z]+", unicodedata.normalize("NFKC", value).lower()))
    return next((label for label, names in _LABELS.items() if words & names), _OTHER)
