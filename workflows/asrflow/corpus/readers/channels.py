"""Whether a listing counts its channels from 0 or from 1."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.corpus.readers.reading import Reading
from asrflow.corpus.records import RawRow
from asrflow.io.audio.file import AudioError
from asrflow.io.audio.opening import open_audio
from asrflow.io.records import keys_named
from asrflow.io.records.channels import CHANNEL_NAMES, SELECTOR

Reader = Callable[[Reading, Path], Iterator[RawRow]]


def counting_from_zero(read: Reader) -> Reader:
    def rows(reading: Reading, path: Path) -> Iterator[RawRow]:
        first = None
        for row in read(reading, path):
            if row.channel and reading.needs_audio and _has_number(row):
                if first is None:
                    first = _first_channel(reading, read(reading, path))
                row.channel -= first
            yield row

    return rows


def _has_number(row: RawRow) -> bool:
    """Not a letter or a side, nor NeMo's own field, which counts from 0."""
    if row.channel is None or not row.channel_is_label or not row.extras:
        return False
    key = keys_named(tuple(row.extras), CHANNEL_NAMES)[0]
    return any(map(str.isdigit, str(row.extras[key])))


def _first_channel(reading: Reading, rows: Iterator[RawRow]) -> int:
    places: dict[tuple[str, int], str] = {}
    for row in filter(_has_number, rows):
        if not row.channel:
            return 0
        places.setdefault((row.audio, row.channel), f"{row.file}, line {row.line}")
    doubt = None
    for (path, number), place in places.items():
        reading.watch(path)
        with suppress(AudioError, OSError), open_audio(path) as audio:
            if 1 < number == audio.channels:
                return 1
            if number < audio.channels:
                doubt = doubt or f"{place} names channel {number} of {audio.channels}"
    if doubt:
        raise UserError(
            f"{doubt}, and no row has channel 0. Do channels count from 0 or from 1? If from 0, "
            f"name the field {SELECTOR}. If from 1, subtract 1, or write left and right."
        )
    return 0
