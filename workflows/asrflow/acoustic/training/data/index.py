"""A compact index of the training rows, so that millions of them cost little memory."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrflow.base.console import progress
from asrflow.base.rows import SAMPLE_RATE, Row
from asrflow.tokenizer.ctc_length import encoder_frames, frames_needed
from asrflow.tokenizer.loading import Tokenizer

RowIndex = NDArray[Any]

ENTRY = np.dtype(
    [
        ("start", np.int64),  # of the row's line, in bytes
        ("duration", np.float64),
        ("weight", np.float32),
        ("frames", np.int32),
        ("frames_needed", np.int32),
    ]
)


def index_rows(
    manifest: Path, tokenizer: Tokenizer, subsampling_factor: int, weights: Mapping[str, float]
) -> RowIndex:
    def entries() -> Any:
        start = 0
        size = manifest.stat().st_size
        with manifest.open("rb") as file, progress("Indexing", size, "bytes") as bar:
            for line in file:
                record = json.loads(line)
                frames = encoder_frames(round(record["duration"] * SAMPLE_RATE), subsampling_factor)
                needed = frames_needed(tokenizer.encode(record["text"]))
                yield start, record["duration"], weights.get(record["source"], 1), frames, needed
                start += len(line)
                bar.advance(len(line))

    return np.fromiter(entries(), ENTRY)


def is_alignable(index: RowIndex) -> NDArray[np.bool_]:
    return index["frames_needed"] <= index["frames"]


def read_row(manifest: Path, index: RowIndex, number: int) -> Row:
    with manifest.open("rb") as file:
        file.seek(index["start"][number])
        return Row.from_record(json.loads(file.readline()), manifest.parent)
