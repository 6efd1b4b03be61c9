"""From a record with named fields, in a manifest or a table, to a `RawRow`."""

import math
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from asrflow.base.records import AUDIO_NAMES, TEXT_NAMES, BadRecord, keys_named, text_key
from asrflow.corpus.readers.paths import Locate
from asrflow.corpus.records import Broken, RawRow

# In order of preference.
_DURATION_NAMES = ("duration", "duration_s", "duration_sec", "duration_seconds")
_OFFSET_NAMES = ("offset", "start", "start_time", "start_s", "begin")
_END_NAMES = ("end", "end_time", "end_s", "stop")
_SPEAKER_NAMES = ("speaker", "speaker_id", "client_id", "spk_id", "spk", "speaker_name")
_NO_VALUE = ("", "null", "none", "nan", "n/a", "na", "-")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:\.\d*)?)")
_LONGEST_SECONDS = 1e9


class Roles(NamedTuple):
    """Which of a record's own keys holds what."""

    audio: str | None
    texts: tuple[str, ...]
    duration: str | None
    offset: str | None
    end: str | None
    speaker: str | None


@lru_cache(maxsize=256)
def roles_of(keys: tuple[str, ...], is_table: bool) -> Roles:
    def first(names: tuple[str, ...]) -> str | None:
        return next(iter(keys_named(keys, names)), None)

    # In a manifest only `offset` makes a segment, as in NeMo: `start` often tells where a clip
    # that is already cut came from.
    return Roles(
        first(AUDIO_NAMES),
        keys_named(keys, TEXT_NAMES),
        first(_DURATION_NAMES),
        first(_OFFSET_NAMES if is_table else ("offset",)),
        first(_END_NAMES) if is_table and first(_OFFSET_NAMES) else None,
        first(_SPEAKER_NAMES),
    )


def broken(file: str, line: int, reason: Broken, detail: str) -> RawRow:
    return RawRow(file, line, problem=(reason, detail))


def unread(file: str, line: int, record: BadRecord) -> RawRow:
    return broken(file, line, Broken(record.flaw), record.detail)


def row_from(record: dict[Any, Any], roles: Roles, file: str, line: int, locate: Locate) -> RawRow:
    """Takes the known fields out of `record`; what is left of it are the row's extras."""
    audio = record.pop(roles.audio, None)
    text = record.pop(text_key(record, roles.texts), None)
    if isinstance(audio, dict):  # As Hugging Face datasets write it.
        audio = audio.get("path")
    if not isinstance(audio, str) or not (audio := audio.strip()):
        return broken(file, line, Broken.NO_AUDIO, _found(roles.audio, audio, record))
    row = RawRow(file, line, locate(audio))
    if type(text) in (int, float):
        text = str(text)
    if isinstance(text, str):
        row.text = text
    else:
        row.problem = Broken.NO_TEXT, _found(next(iter(roles.texts), None), text, record)
    speaker = record.pop(roles.speaker, None)
    if speaker is not None and speaker != "":
        row.speaker = speaker if type(speaker) in (str, int) else str(speaker)
    duration = record.pop(roles.duration, None)
    if roles.offset is None and type(duration) is float and 0 <= duration < _LONGEST_SECONDS:
        row.duration = duration
    else:
        set_times(row, record.pop(roles.offset, None), duration, record.pop(roles.end, None))
    row.extras = record or None
    return row


def set_times(row: RawRow, offset: Any, duration: Any, end: Any = None) -> None:
    try:
        row.offset = seconds_in(offset)
        if row.offset is None:
            if seconds_in(end) is not None:
                raise ValueError
            with suppress(ValueError):  # The file itself will tell.
                row.duration = seconds_in(duration)
            return
        row.duration = seconds_in(duration)
        if (stop := seconds_in(end)) is not None:
            row.duration = stop - row.offset
        if row.offset < 0 or (row.duration is not None and row.duration <= 0):
            raise ValueError
    except ValueError:
        length = f"duration {duration!r}" if end is None else f"end {end!r}"
        row.problem = Broken.BAD_TIME, f"start {offset!r}, {length}"[:120]


def seconds_in(value: Any) -> float | None:
    """Seconds from 1.5, "1.5", "1,5", "1.5 s" or "0:01.5"; None from an empty field."""
    if isinstance(value, str):
        if (value := value.strip().lower()) in _NO_VALUE:
            return None
        value = value.removesuffix("s").replace(",", ".")
        if clock := _CLOCK.fullmatch(value):
            value = 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
        else:
            value = float(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if type(value) not in (int, float) or abs(value) > _LONGEST_SECONDS:
        raise ValueError(value)
    return float(value)


def _found(key: str | None, value: Any, record: dict[str, Any]) -> str:
    if key is None:
        return f"its other fields are: {', '.join(record) or 'none'}"[:120]
    return f"{key} is {'empty' if value in (None, '') else repr(value)}"[:120]
