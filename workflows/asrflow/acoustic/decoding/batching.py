"""Putting rows into batches for inference."""

from collections.abc import Iterable, Iterator, Sequence

from asrflow.base.rows import Row


def batches(rows: Sequence[Row], batch_seconds: float) -> Iterator[list[int]]:
    """Indices of rows of like length. The longest come first, so that memory fails early."""
    order = sorted(range(len(rows)), key=lambda i: (-rows[i].duration, _identity(rows[i])))
    while order:
        size = max(1, int(batch_seconds / max(rows[order[0]].duration, 0.1)))
        yield order[:size]
        del order[:size]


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
