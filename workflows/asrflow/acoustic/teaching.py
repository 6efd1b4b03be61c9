"""A teacher's pass over the training rows. Its states are kept as a byte for each component."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asrflow.acoustic.decoding.batching import (
    OnProgress,
    in_batches,
    in_groups,
    seconds_of,
    spread_sample,
)
from asrflow.acoustic.decoding.recogniser import audio_progress
from asrflow.acoustic.model.ctc import CtcModel
from asrflow.acoustic.training.data.targets import INDEX_FILE, STATES_FILE, TargetIndex
from asrflow.base.files import replacing
from asrflow.base.parallel import read_ahead
from asrflow.io.rows import Row, read_rows

_SAMPLE_SECONDS, _PART_SECONDS = 400, 600
_STEPS_A_DEVIATION = 32


def write_targets(
    teacher: CtcModel, manifest: Path, width: int, batch_seconds: float, kept: Path, folder: Path
) -> None:
    """Each finished part lies in `kept`, where a later call finds it."""

    def states_of(rows: Iterable[Row], advance: OnProgress) -> Iterator[Tensor]:
        return in_batches(teacher.encoded, read_ahead(Row.load_audio, rows), batch_seconds, advance)

    if not (fitted := kept / "projection.pt").exists():
        sample = spread_sample(read_rows(manifest), _SAMPLE_SECONDS)
        with audio_progress("Sampling the teacher's states", seconds_of(sample)) as advance:
            _save(_principal_components(torch.cat([*states_of(sample, advance)]), width), fitted)
    mean, projection, deviations = torch.load(fitted)

    def stored(states: Tensor) -> Tensor:
        steps = (states - mean) @ projection * _STEPS_A_DEVIATION
        return steps.round().clamp(-127, 127).to(torch.int8)

    counts = [0]
    with (
        audio_progress("Running the teacher", seconds_of(read_rows(manifest))) as advance,
        (folder / STATES_FILE).open("wb") as file,
    ):
        parts = in_groups(read_rows(manifest), lambda row: row.duration, _PART_SECONDS)
        for number, rows in enumerate(parts):
            if (part := kept / f"{number}.pt").exists():
                advance(seconds_of(rows))
            else:
                _save([*map(stored, states_of(rows, advance))], part)
            for states in torch.load(part):
                file.write(states.numpy().tobytes())
                counts.append(len(states))
    # Halfway to equal sizes: the strong components count for more, and do not drown the others.
    scales = (deviations / deviations.mean()).sqrt() / _STEPS_A_DEVIATION
    index = TargetIndex(np.cumsum(counts), scales.numpy(), teacher.frame_seconds)
    np.savez(folder / INDEX_FILE, **index._asdict())


def _principal_components(states: Tensor, width: int) -> Sequence[Tensor]:
    """The mean, a projection onto components of unit variance, and their deviations before it."""
    # A few of a Conformer's channels are many times the size of the rest.
    mean, spread = states.mean(0), states.std(0, correction=0).clamp(min=1e-6)
    scaled = ((states - mean) / spread).double()
    variances, directions = torch.linalg.eigh(scaled.T @ scaled / len(scaled))
    deviations = variances.flip(0)[:width].clamp(min=1e-6).sqrt().float()
    return mean, directions.flip(1)[:, :width].float() / deviations / spread[:, None], deviations


def _save(tensors: Sequence[Tensor], path: Path) -> None:
    with replacing(path) as scratch:
        torch.save(tensors, scratch)
