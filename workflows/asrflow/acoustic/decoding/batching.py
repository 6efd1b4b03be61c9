"""Putting rows and clips into batches for inference."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from asrflow.base.parallel import Result
from asrflow.io.rows import SAMPLE_RATE, Audio, Row

# Attention takes memory in the square of a row's length, so a longer row is decoded in chunks.
LONGEST_WHOLE_ROW_SECONDS = 120.0
_BLOCK_SAMPLES = 10 * SAMPLE_RATE
_ROWS_WORTH_A_SEARCH, _ROWS_SEARCHED_AT_ONCE = 16, 64
_LEAST_FILL = 0.6
_SCORES_SEARCHED_AT_ONCE = 2**23
_BATCHES_SORTED_TOGETHER = 5

OnProgress = Callable[[float], None]
"""Is given the seconds of audio done since its last call."""


def batches(rows: Sequence[Row], batch_seconds: float) -> Iterator[list[int]]:
    """Indices of rows of like length, longest first so that memory fails early."""
    order = sorted(range(len(rows)), key=lambda i: (-rows[i].duration, _identity(rows[i])))
    return _filled(order, [max(row.duration, 0.1) for row in rows], batch_seconds)


def in_batches(
    infer: Callable[[list[Audio]], Sequence[Result]],
    clips: Iterable[Audio],
    batch_seconds: float,
    on_progress: OnProgress,
) -> Iterator[Result]:
    """In the order of `clips`, of which a few batches' worth are held and sorted by length."""
    batch_samples = batch_seconds * SAMPLE_RATE
    for held in in_groups(clips, len, _BATCHES_SORTED_TOGETHER * batch_samples):
        order = sorted(range(len(held)), key=lambda i: -len(held[i]))
        results: dict[int, Result] = {}
        for batch in _filled(order, [*map(len, held)], batch_samples):
            results.update(zip(batch, infer([held[i] for i in batch]), strict=True))
            on_progress(sum(len(held[i]) for i in batch) / SAMPLE_RATE)
        yield from (results[i] for i in range(len(held)))


def _filled(order: list[int], lengths: Sequence[float], room: float) -> Iterator[list[int]]:
    """Each batch is padded to the length of its first."""
    while order:
        size = max(1, int(room / lengths[order[0]]))
        yield order[:size]
        del order[:size]


def in_groups(
    items: Iterable[Result], size_of: Callable[[Result], float], enough: float
) -> Iterator[list[Result]]:
    group, size = [], 0.0
    for item in items:
        group.append(item)
        if (size := size + size_of(item)) >= enough:
            yield group
            group, size = [], 0.0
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


def seconds_of(rows: Iterable[Row]) -> float:
    return sum(row.duration for row in rows)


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
