"""The fields that say which segment of a recording a row is, and the seconds that they mean."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from asrflow.io.records import keys_named, plain_name

LONGEST_SECONDS = 1e9
# Where several fields name the same time, these come first.
_STARTS = ("offset", "start", "start_time", "start_s", "begin")
_ENDS = ("end", "end_time", "end_s", "stop")
DURATION_NAMES = ("duration", "duration_s", "duration_sec", "duration_seconds")
_TIME_NAME = re.compile(
    r"(?:segment|seg|utterance|utt|turn|chunk|clip|audio|speech)?(?:timestamp|time|t)?"
    r"(?:(?P<start>start|begin|beginning|onset|offset|tmin|xmin|t0|(?<=..)from|from(?=ms|sec|time))"
    r"|(?P<end>end|stop|finish|tmax|xmax|t1|(?<=..)to|to(?=ms|sec|time))"
    r"|(?P<duration>duration|dur|length|len))"
    r"(?:timestamp|time|ts|at|offset)?(?:in)?"
    r"(?:(?P<ms>ms|msecs?|millis|millisecs?|milliseconds?)|(?P<us>us|usecs?|microseconds?)"
    r"|s|secs?|seconds?|ssmsec|hms|(?:hh?)?mmss(?:ms|mmm|sss|fff)?)?"
)
_HINTS_AT_A_TIME = re.compile(
    r"(?!orig|source_|src_)(?:.*_)?(?:start|begin|onset|offset|end|stop)"
    r"(?:s|time\w*|sample\w*|frame\w*|pos\w*|min\w*|tc|_.*)?"
    r"|(?:time_)?(?:from|to|in|out|t|times?|timestamps?|timecodes?|span|interval|range)"
    r"(?:_(?:s|sec|seconds|ms|in|out|range|span))?"
)
_DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d\d|(?<![\d.,])\d{10}")
_NO_VALUE = ("", "null", "none", "nan", "n/a", "na", "-")
_CLOCK = re.compile(r"(?:(\d{1,6}):)?(\d{1,9}):([0-5]?\d(?:[.,]\d*)?)")
_UNIT = re.compile(r"(?:(ms|msec)|s|secs?|seconds?)$")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'’ ])\d{3}(?:\1\d{3})*(?!\1)([.,]\d+)?")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


class TimeKeys(NamedTuple):
    """Which of a record's own keys holds which time."""

    start: str | None
    end: str | None
    duration: str | None
    unclear: tuple[str, ...]
    """Keys that hint at a place in the recording, but in no way that is understood."""


@lru_cache(maxsize=256)
def time_keys(keys: tuple[str, ...]) -> TimeKeys:
    named = {key: match for key in keys if (match := _parse_name(key))}

    def candidates(role: str, preferred: tuple[str, ...]) -> list[str]:
        return [*keys_named(keys, preferred), *(key for key in named if named[key][role])]

    starts, ends = candidates("start", _STARTS), candidates("end", _ENDS)
    onsets = [key for key in starts if "onset" in key.lower()]
    if onsets and not ends:  # As a pair with `onset`, `offset` is where the sound stops.
        starts, ends = onsets, [key for key in starts if "offset" in key.lower()]
    unclear = [key for key in keys if key not in named and _hints_at_a_time(key)]
    if starts:
        durations = candidates("duration", DURATION_NAMES)
        return TimeKeys(starts[0], next(iter(ends), None), next(iter(durations), None), (*unclear,))
    # With no start, `length` may as well be that of the text.
    duration = next(iter(keys_named(keys, (*DURATION_NAMES, "duration_ms"))), None)
    return TimeKeys(None, None, duration, (*dict.fromkeys(ends), *unclear))


def segment_of(
    record: dict[str, Any], keys: TimeKeys, decimal_mark: str | None = None
) -> tuple[float | None, float | None]:
    """The offset and the duration. A ValueError says what is wrong with them."""

    def seconds(key: str | None) -> float | None:
        if key is None:
            return None
        try:
            return seconds_in(record[key], units_per_second(key), decimal_mark)
        except ValueError as error:
            raise ValueError(f"{key} is {record[key]!r:.40}, {error}") from error

    start, end = seconds(keys.start), seconds(keys.end)
    if start is None:
        if end is not None:
            raise ValueError(f"it has an end, and {keys.start} is empty")
        with suppress(ValueError):  # The file itself will tell.
            return None, seconds(keys.duration)
        return None, None
    duration = seconds(keys.duration) if end is None else end - start
    if start < 0 or (duration is not None and duration <= 0):
        stated = (key for key in (keys.start, keys.end, keys.duration) if key)
        raise ValueError(", ".join(f"{key} {record[key]!r:.30}" for key in stated))
    return start, duration


def seconds_in(value: Any, per_second: int = 1, decimal_mark: str | None = None) -> float | None:
    """Seconds from 1.5, "1,5", "1.5 s", "1500 ms" or "0:01.5"; None from an empty field."""
    if isinstance(value, str):
        if (value := unicodedata.normalize("NFKC", value).strip().lower()) in _NO_VALUE:
            return None
        if unit := _UNIT.search(value):
            value, per_second = value[: unit.start()].rstrip(), 1000 if unit[1] else 1
        if clock := _CLOCK.fullmatch(value):
            return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + _number(clock[3], ",.")
        # Fractions of a millisecond are not written with three digits, unless the file shows so.
        value = _number(value, decimal_mark or (None if per_second == 1 else ""))
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if type(value) not in (int, float) or abs(value) > LONGEST_SECONDS * per_second:
        raise ValueError("which is not a time")
    return float(value) / per_second


def decimal_mark_of(cells: Iterable[str]) -> str | None:
    """As the first number shows it that can be read in one way only."""
    for cell in cells:
        number = _UNIT.sub("", cell).rstrip()
        marks = re.findall("[.,]", number)
        if marks and re.fullmatch(r"[\d.,'’\s]+", number) and not _EITHER_WAY.fullmatch(number):
            return marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")
    return None


def unclear_time(record: dict[str, Any], keys: TimeKeys) -> str | None:
    """The first of the unclear keys whose value could be a place in a recording."""
    for key in keys.unclear:
        value = str(record[key])
        if re.search(r"\d", value) and not _DATE.search(value):
            return key
    return None


def _number(text: str, decimal_marks: str | None) -> float:
    """`decimal_marks` settles 1,500 and 1.500. Without it, the first is refused."""
    if either_way := _EITHER_WAY.fullmatch(text):
        if decimal_marks is None and either_way[1] == ",":
            readings = f"{text.replace(',', '.')} or {text.replace(',', '')}"
            raise ValueError(f"which may mean {readings}; write one of those")
        if either_way[1] not in ("." if decimal_marks is None else decimal_marks):
            text = text.replace(either_way[1], "")
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError("which is not a time") from None


def _parse_name(key: str) -> re.Match[str] | None:
    return _TIME_NAME.fullmatch(plain_name(key).replace("_", ""))


def _hints_at_a_time(key: str) -> bool:
    words = plain_name(re.sub("(?<=[a-z])(?=[A-Z])", "_", key))
    return _HINTS_AT_A_TIME.fullmatch(words) is not None


@lru_cache(maxsize=256)
def units_per_second(key: str) -> int:
    name = _parse_name(key)
    return 1000 if name and name["ms"] else 1_000_000 if name and name["us"] else 1
