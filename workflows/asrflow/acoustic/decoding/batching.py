"""Putting rows into batches for inference."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from asrflow.io.rows import SAMPLE_RATE, Audio, Row

# Attention takes memory in the square of a row's length, so a longer row is decoded in chunks.
LONGEST_WHOLE_ROW_SECONDS = 120.0
_BLOCK_SAMPLES = 10 * SAMPLE_RATE
_ROWS_WORTH_A_SEARCH, _ROWS_SEARCHED_AT_ONCE = 16, 64
_LEAST_FILL = 0.6
_SCORES_SEARCHED_AT_ONCE = 2**23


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


def grouped_batches(
    rows: Sequence[Row], batch_seconds: float, group_seconds: float
) -> Iterator[list[list[int]]]:
    """Runs of batches, each ended once it has `group_seconds`. A long row stands alone."""
    group, seconds = [], 0.0
    for batch in batches(rows, batch_seconds):
        group.append(batch)
        seconds += sum(rows[index].duration for index in batch)
        if seconds >= group_seconds or is_long(rows[batch[0]]):
            yield group
            group, seconds = [], 0.0
    if group:
        yield group


def even_parts(sizes: Sequence[int], fewest: int) -> list[slice]:
    """Rows of these sizes, the largest first, in parts that are searched at once."""
    budget = min(_SCORES_SEARCHED_AT_ONCE, sum(sizes) / fewest)
    parts, start = [], 0
    for end, size in enumerate(sizes):
        count = end - start
        is_full = count >= _ROWS_SEARCHED_AT_ONCE or count * sizes[start] >= budget
        pads_much = count >= _ROWS_WORTH_A_SEARCH and size < _LEAST_FILL * sizes[start]
        if count and (is_full or pads_much):
            parts.append(slice(start, start := end))
    return [*parts, slice(start, len(sizes))]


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


def bounded_part(rows: list[Row], seconds: float | None) -> list[Row]:
    """That sample, in the rows' own order. With no limit, all of them."""
    chosen = set(map(id, spread_sample(rows, seconds) if seconds else rows))
    return [row for row in rows if id(row) in chosen]


def _identity(row: Row) -> tuple[str, str]:
    return row.fields.get("audio_id", ""), row.text
