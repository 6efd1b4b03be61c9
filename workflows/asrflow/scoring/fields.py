"""From a record's fields to a transcript, and the forms of id by which it may be known."""

import os
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from asrflow.base.errors import UserError
from asrflow.io.records import (
    AUDIO_NAMES,
    SPEAKER_NAMES,
    TEXT_NAMES,
    as_text,
    keys_named,
    text_key,
)
from asrflow.io.records.channels import CHANNEL_NAMES, channel_in
from asrflow.io.records.times import (
    TimeKeys,
    decimal_mark_of,
    seconds_in,
    segment_of,
    time_keys,
    units_per_second,
)

# In order of preference.
_ID_NAMES = ("id", "utt_id", "utterance_id", "utt", "uid", "key", "segment_id", "audio_id")
_REFERENCE_NAMES = ("reference", "ref", "ref_text", "reference_text", "ground_truth", "target")
_HYPOTHESIS_NAMES = (
    *("pred_text", "prediction", "pred", "predicted", "predicted_text"),
    *("hypothesis", "hyp", "hyp_text", "hypothesis_text"),
)
_PLAIN_ID = re.compile(
    r"""(?=[\w.:/\\@#+=-]+$) .*? (?:
        [^\W_]_+[^\W_]            # spk_a
        | [A-Za-z][-.]?\d         # u1, utt-01
        | \d-\d+-\d | \d{3}-\d    # 19-198-0001
        | ^0\d+$ | \d{6}          # 007, 1034281
        | \.(?i:wav|flac|mp3|ogg|opus|m4a|sph)\b
    )""",
    re.VERBOSE,
)
_LONGEST_ID = 255
_PLACE_IN_A_FILE = re.compile(r"(@\d+\.\d{3}(?:#\d+)?|#\d+)$")


@dataclass(frozen=True, slots=True)
class Transcript:
    line: int
    ids: tuple[str, ...]
    """The first is as written. Each later place holds one other way to write it."""
    channel: str
    """Such as `#1`, to go after an id; empty where the row names none."""
    text: str
    source: str | None
    speaker: str | None
    duration: float | None
    id_is_in_doubt: bool
    """Whether it is the first word of a line, and could be a word of the text."""


def is_plainly_an_id(word: str) -> bool:
    """Whether it is unlike any word with which a sentence begins."""
    is_sentence = not word.isascii() and not re.search(r"[_.-]", word)
    return not is_sentence and len(word) <= _LONGEST_ID and _PLAIN_ID.match(word) is not None


def names_ids(columns: tuple[str, ...]) -> bool:
    return bool(keys_named(columns, AUDIO_NAMES + _ID_NAMES))


def names_text(columns: tuple[str, ...]) -> bool:
    return bool(keys_named(columns, TEXT_NAMES + _REFERENCE_NAMES + _HYPOTHESIS_NAMES))


class RecordReader:
    """Makes transcripts of the records of one file."""

    def __init__(
        self, path: Path, records: Iterable[dict[str, Any]], is_hypothesis: bool, is_manifest: bool
    ) -> None:
        self._path, self._is_hypothesis, self._is_manifest = path, is_hypothesis, is_manifest
        self._decimal_mark = decimal_mark_of(
            str(record[key])
            for record in records
            for key in filter(None, self._time_keys(record)[:3])
        )

    def transcript(self, record: dict[str, Any], line: int, id_is_guessed: bool) -> Transcript:
        audio, own_id = _field(record, AUDIO_NAMES), _field(record, _ID_NAMES)
        # Rows whose audio was converted are known by the file that it came from.
        name = _field(record, ("original_filepath",)) or audio or own_id
        if name is None or (text := self._text(record)) is None:
            wanted = "pred_text" if self._is_hypothesis else "text"
            present = ", ".join(key for key, value in record.items() if value not in (None, ""))
            raise UserError(
                f"{self._path}, line {line}: a row needs audio_filepath or id, and a string under "
                f"{wanted}. This one has: {present[:120] or 'neither'}."
            )
        times = self._time_keys(record)
        start = self._seconds(record, times.start, line)
        original_start = self._seconds(record, "original_offset", line) or start
        written, absolute, bare = _spellings(name, self._path.parent, original_start)
        converted = _spellings(audio or name, self._path.parent, start)[1]
        own_or_bare = own_id if audio and own_id else bare
        duration = channel = None
        with suppress(ValueError):
            duration = segment_of(record, times, self._decimal_mark)[1]
        # A field named `channel` may as well hold a broadcaster.
        with suppress(ValueError):
            channel = channel_in(_field(record, ("original_channel", *CHANNEL_NAMES)))
        return Transcript(
            line,
            (written, absolute, own_id or written, bare, converted, own_or_bare),
            "" if channel is None else f"#{channel}",
            unicodedata.normalize("NFC", text),
            _field(record, ("source",)),
            _field(record, SPEAKER_NAMES),
            duration,
            id_is_guessed and not is_plainly_an_id(record["id"]),
        )

    def _text(self, record: dict[str, Any]) -> str | None:
        own_names = _HYPOTHESIS_NAMES if self._is_hypothesis else _REFERENCE_NAMES
        choices: list[tuple[str, ...]]
        if self._is_manifest:
            # A manifest's `text` is what was said. Taken for a hypothesis, it would score 0 %.
            choices = [own_names] if self._is_hypothesis else [TEXT_NAMES, own_names]
        else:
            choices = [own_names, TEXT_NAMES, _REFERENCE_NAMES + _HYPOTHESIS_NAMES]
        keys = next(filter(None, (keys_named(tuple(record), names) for names in choices)), ())
        value = record[key] if (key := text_key(record, keys)) else None
        return value if isinstance(value, str) else as_text(value)

    def _time_keys(self, record: dict[str, Any]) -> TimeKeys:
        # In a manifest only `offset` makes a segment, as in NeMo.
        keys = tuple(record)
        return time_keys(keys_named(keys, ("offset", "duration")) if self._is_manifest else keys)

    def _seconds(self, record: dict[str, Any], key: str | None, line: int) -> float | None:
        if key is None or key not in record:
            return None
        try:
            return seconds_in(record[key], units_per_second(key), self._decimal_mark)
        except ValueError as error:
            raise UserError(
                f"{self._path}, line {line}: {key} is {record[key]!r:.40}, {error}."
            ) from error


def _field(record: dict[str, Any], names: tuple[str, ...]) -> str | None:
    for key in keys_named(tuple(record), names):
        # Hugging Face datasets write the audio as a mapping.
        value = record[key].get("path") if isinstance(record[key], dict) else record[key]
        if value is not None and (text := str(value).strip()):
            return unicodedata.normalize("NFC", text)
    return None


def _spellings(name: str, folder: Path, start: float | None) -> tuple[str, str, str]:
    """As written, as an absolute path, and as a bare name."""
    path, *place = _PLACE_IN_A_FILE.split(name, maxsplit=1)
    ending = "".join(place) + (f"@{start:.3f}" if start else "")
    file = PurePosixPath(path.replace("\\", "/"))
    # In an id such as `talk.0012` the ending is no file type.
    bare = file.stem if file.suffix[1:2].isalpha() else file.name
    return path + ending, os.path.abspath(folder / file) + ending, bare + ending
