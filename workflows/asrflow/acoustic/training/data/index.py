"""A compact index of the training rows, so that millions of them cost little memory."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrflow.acoustic.heads import head_of
from asrflow.acoustic.model.info import frame_factor
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.console import note, progress
from asrflow.base.errors import UserError
from asrflow.base.files import replacing
from asrflow.io.rows import SAMPLE_RATE, Row
from asrflow.tokenizer.ctc_length import encoder_frames
from asrflow.tokenizer.loading import load_tokenizer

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


def write_row_index(job: TrainJob, max_bad_fraction: float) -> int:
    """Index the rows once for all ranks and restarts, and count those that cannot be aligned.

    Call it before the job's file is written: the earlier one tells whether an index still holds.
    """
    folder = RunFolder(job.run_folder)
    factor = frame_factor(job.network)
    if folder.row_index.exists() and _same_manifest(job, folder):
        index = np.load(folder.row_index)
    else:
        index = np.fromiter(_entries(job, factor), ENTRY)
    bad = np.flatnonzero(~is_alignable(index))
    if len(bad):
        first, entry = read_row(job.train_manifest, index, bad[0]), index[bad[0]]
        finding = (
            f"{len(bad):,} of {len(index):,} training rows have more tokens than the encoder has "
            f"frames at {factor:g}× subsampling, so they cannot be aligned. First: "
            f"{first.audio_filepath} needs {entry['frames_needed']} and has {entry['frames']}."
        )
        if len(bad) > max_bad_fraction * len(index) or len(bad) == len(index):
            # A parent's subsampling cannot be changed.
            finer = "" if job.init_from else " lower model.encoder.subsampling_factor,"
            raise UserError(
                f"{finding} The limit is corpus.max_bad_fraction={max_bad_fraction}. Raise "
                f"tokenizer.vocab_size,{finer} or check the texts."
            )
        note(f"{finding} Training leaves them out.")
    with replacing(folder.row_index) as scratch, scratch.open("wb") as file:
        np.save(file, index)
    return len(bad)


def _same_manifest(job: TrainJob, folder: RunFolder) -> bool:
    """A moved corpus keeps the run's key, yet its manifest's lines start elsewhere."""
    return folder.job_file.exists() and folder.read_job().inputs["merge"] == job.inputs["merge"]


def _entries(job: TrainJob, subsampling_factor: float) -> Iterator[tuple[float, ...]]:
    tokenizer, manifest, start = load_tokenizer(job.tokenizer_folder), job.train_manifest, 0
    frames_needed = head_of(job.network).frames_needed
    with manifest.open("rb") as file, progress("Indexing", manifest.stat().st_size, "bytes") as bar:
        for line in file:
            record = json.loads(line)
            duration, weight = record["duration"], job.source_weights.get(record["source"], 1)
            frames = encoder_frames(round(duration * SAMPLE_RATE), subsampling_factor)
            yield start, duration, weight, frames, frames_needed(tokenizer.encode(record["text"]))
            start += len(line)
            bar.advance(len(line))


def is_alignable(index: RowIndex) -> NDArray[np.bool_]:
    return index["frames_needed"] <= index["frames"]


def read_row(manifest: Path, index: RowIndex, number: int) -> Row:
    with manifest.open("rb") as file:
        file.seek(index["start"][number])
        return Row.from_record(json.loads(file.readline()), manifest.parent)
