"""From a record with named fields, in a manifest or a table, to a `RawRow`."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from asrflow.corpus.readers.paths import Locate
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import Broken, Objection, RawRow
from asrflow.io.records import (
    AUDIO_NAMES,
    SPEAKER_NAMES,
    TEXT_NAMES,
    BadRecord,
    as_text,
    keys_named,
    plain_name,
    text_key,
)
from asrflow.io.records.channels import CHANNEL_NAMES, SELECTOR, channel_in
from asrflow.io.records.times import (
    DURATION_NAMES,
    LONGEST_SECONDS,
    TimeKeys,
    seconds_in,
    segment_of,
    time_keys,
    unclear_time,
)
from asrflow.io.textfile import excerpt, is_undecoded

_SEGMENT = TimeKeys("start", "end", None, ())


class Roles(NamedTuple):
    """Which of a record's own keys holds what."""

    audio: str | None
    texts: tuple[str, ...]
    speaker: str | None
    channel: str | None
    times: TimeKeys
    is_table: bool
    is_whole_file: bool
    """No key speaks of a place in the recording."""


@lru_cache(maxsize=256)
def roles_of(keys: tuple[str, ...], is_table: bool) -> Roles:
    def first(names: tuple[str, ...]) -> str | None:
        return next(iter(keys_named(keys, names)), None)

    times = time_keys(keys)
    return Roles(
        first(AUDIO_NAMES),
        keys_named(keys, TEXT_NAMES),
        first(SPEAKER_NAMES),
        first(CHANNEL_NAMES),
        times,
        is_table,
        is_whole_file=not times.start and not times.unclear,
    )


def broken(file: str, line: int, reason: Broken, detail: str) -> RawRow:
    return RawRow(file, line, problem=(reason, detail))


def unread(file: str, line: int, record: BadRecord) -> RawRow:
    return broken(file, line, Broken(record.flaw), record.detail)


def whole_text(reading: Reading, path: Path, most_mb: int = 1) -> tuple[str, Objection | None]:
    chunks, size = [], 0
    with reading.open(path) as file:
        for chunk in file.chunks():
            if (size := size + len(chunk)) > most_mb * 1_000_000:
                return "", (Broken.MALFORMED, f"{path} is longer than {most_mb} MB")
            chunks.append(chunk)
    text = "".join(chunks)
    return ("", (Broken.ENCODING, excerpt(text))) if is_undecoded(text) else (text, None)


def row_from(
    record: dict[Any, Any],
    roles: Roles,
    file: str,
    line: int,
    locate: Locate,
    decimal_mark: str | None = None,
) -> RawRow:
    """Takes the known fields out of `record`; what is left of it are the row's extras."""
    audio = record.pop(roles.audio, None)
    text = record.pop(text_key(record, roles.texts), None)
    if isinstance(audio, dict):  # As Hugging Face datasets write it.
        audio = audio.get("path")
    if not isinstance(audio, str) or not (audio := audio.strip()):
        problem = Broken.NO_AUDIO, _found(roles.audio, audio, record)
        return RawRow(file, line, text=as_text(text) or "", extras=record, problem=problem)
    row = RawRow(file, line, locate(audio))
    if (transcript := as_text(text)) is None:
        row.problem = Broken.NO_TEXT, _found(next(iter(roles.texts), None), text, record)
    else:
        row.text = transcript
    speaker = record.pop(roles.speaker, None)
    if speaker is not None and speaker != "":
        row.speaker = speaker if type(speaker) in (str, int) else _speaker(speaker)
    duration = record.get("duration")
    if roles.is_whole_file and type(duration) is float and 0 <= duration < LONGEST_SECONDS:
        row.duration = record.pop("duration")
    elif roles.times.duration or not roles.is_whole_file:
        _take_times(row, record, roles, decimal_mark)
    if roles.channel:
        _take_channel(row, record, roles.channel)
    row.extras = record or None
    return row


def set_segment(row: RawRow, start: Any, end: Any) -> None:
    try:
        row.offset, row.duration = segment_of({"start": start, "end": end}, _SEGMENT)
        if row.offset is None:
            raise ValueError(f"start is {start!r:.40}")
    except ValueError as error:
        row.problem = Broken.BAD_TIME, str(error)


def _take_times(row: RawRow, record: dict[Any, Any], roles: Roles, mark: str | None) -> None:
    keys = stated = roles.times
    # In a manifest, only `offset` is sure to make a segment. `start` often tells where a clip that
    # is already cut came from, so it stays among the extras, and the audio's length decides.
    is_sure = roles.is_table or plain_name(keys.start or "offset") == "offset"
    if is_sure and not roles.is_table and keys.start:
        keys = _as_nemo_reads(record, keys)
    try:
        row.offset, row.duration = segment_of(record, keys, mark)
    except ValueError as error:
        if is_sure:
            row.problem = Broken.BAD_TIME, str(error)
            return
        keys = TimeKeys(None, None, keys.duration, (*filter(None, keys[:2]), *keys.unclear))
        row.duration = segment_of(record, keys)[1]
    if (row.offset is None or row.duration is None) and (key := unclear_time(record, keys)):
        row.unsure_time = f"{key} is {record[key]!r:.30}, but a segment needs a start and an end"
        if row.duration is None:
            row.problem = Broken.BAD_TIME, row.unsure_time
    elif keys.start and row.offset is None and row.duration is not None:
        row.unsure_time = f"{keys.start} is empty"
    elif not is_sure and row.offset is not None:
        row.unsure_time = f"{keys.start} is {record[keys.start]!r:.30}"
    taken: tuple[str | None, ...] = stated[:3]
    if not roles.is_table:
        taken = (stated.start if is_sure else None, *keys_named((*record,), DURATION_NAMES)[:1])
    for key in taken:
        record.pop(key, None)


def _as_nemo_reads(record: dict[Any, Any], keys: TimeKeys) -> TimeKeys:
    """There `duration` sets the length, and 0 means up to the end of the file."""
    with suppress(ValueError):
        if (duration := seconds_in(record.get(keys.duration))) is not None:
            return keys._replace(end=None) if duration > 0 else keys._replace(duration=None)
    return keys


def _take_channel(row: RawRow, record: dict[str, Any], key: str) -> None:
    try:
        row.channel = channel_in(record[key])
    except ValueError as error:  # Under another name it may be anything, such as "phone".
        if key == SELECTOR:
            row.problem = Broken.MALFORMED, f"{key} {error}"
    row.channel_is_label = key != SELECTOR
    if key == SELECTOR and row.channel is not None:
        del record[key]


def _speaker(value: Any) -> str | None:
    return None if value != value else str(value)  # pandas writes NaN for an empty cell.


def _found(key: str | None, value: Any, record: dict[str, Any]) -> str:
    if key is None:
        return f"its other fields are: {', '.join(record) or 'none'}"[:120]
    return f"{key} is {'empty' if value in (None, '') else repr(value)}"[:120]
