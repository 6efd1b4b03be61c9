"""Putting rows into batches for inference."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from asrflow.base.rows import SAMPLE_RATE, Audio, Row

# Attention takes memory in the square of a row's length, so a longer row is decoded in chunks.
LONGEST_WHOLE_ROW_SECONDS = 120.0
_BLOCK_SAMPLES = 10 * SAMPLE_RATE


def is_long(row: Row) -> bool:
    return row.duration > LONGEST_WHOLE_ROW_SECONDS


def batches(rows: Sequence[Row], batch_seconds: float) -> Iterator[list[int]]:
    """Indices of rows of like length, longest first so that memory fails early."""
    order = sorted(range(len(rows)), key=lambda i: (-rows[i].duration, _identity(rows[i])))
    while order:
        longest = rows[order[0]]
        size = 1 if is_long(longest) else max(1, int(batch_seconds / max(longest.duration, 0.1)))
        yield order[:size]
        del order[:size]


def blocks_of(row: Row) -> Iterator[Audio]:
    samples = round(row.duration * SAMPLE_RATE)
    for start in range(0, samples, _BLOCK_SAMPLES):
        offset, size = row.offset + start / SAMPLE_RATE, min(_BLOCK_SAMPLES, samples - start)
        yield replace(row, offset=offset, duration=size / SAMPLE_RATE).load_audio()


def spread_sample(rows: Iterable[Row], seconds: float) -> list[Row]:
    """About `seconds` of the rows, picked by a digest so that their order does not matter."""
    sample = []
    for row in sorted(rows, key=_identity):
        if seconds <= 0:
            break
        sample.append(row)
        seconds -= row.duration
    return sample


def _identity(row: Row) -> tuple[str, str]:
    return row.fields.get("audio_id", ""), row.text
