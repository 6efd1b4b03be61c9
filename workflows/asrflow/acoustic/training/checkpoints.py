"""Checkpoints that are whole or absent, and the weights of the best steps."""

import io
import pickle
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.console import warn
from asrflow.base.errors import AsrflowError, UserError, first_line
from asrflow.base.files import replacing

Weights = dict[str, torch.Tensor]


@dataclass
class Tally:
    """What a run carries across a restart, besides its tensors."""

    best: list[tuple[list[int], int]] = field(default_factory=list)
    """The rank on dev and the step of the best weights so far, best first."""
    validations_since_best: int = 0
    val_wer: float | None = None
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    audio_seconds: float = 0
    padded_seconds: float = 0
    step_seconds: float = 0
    wait_seconds: float = 0
    seconds: float = 0


def save(content: dict[str, Any], path: Path) -> None:
    # Written by torch itself, a full disk would come back as an error about zip positions.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(buffer.getbuffer())
    except OSError as error:
        raise AsrflowError(
            f"cannot write {path} ({buffer.tell() / 1e6:,.0f} MB): {error.strerror}. Earlier "
            "checkpoints are whole. Free some space, and the same command resumes from the last."
        ) from error


def load(path: Path) -> dict[str, Any]:
    try:
        # torch reads past the checksums.
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"wrong checksum in {member}")
        return torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise UserError(f"{path} is damaged ({first_line(error)}).") from error


def load_newest(folder: RunFolder) -> dict[str, Any] | None:
    paths = folder.checkpoints()
    for path in reversed(paths):
        try:
            return load(path)
        except UserError as error:
            if path == paths[0]:
                raise UserError(
                    f"{error} No whole checkpoint is left. Put one back, or delete {folder.path} "
                    "to start again."
                ) from error
            warn(f"{error} Trying the checkpoint before it.")
    return None


def prune(folder: RunFolder, step: int, keep_last: int, best_steps: Sequence[int]) -> None:
    """Call once the checkpoint of `step` is written. Any later one is known to be damaged."""
    paths = folder.checkpoints()
    kept = {path for path in paths if path <= folder.checkpoint(step)}
    kept = {*sorted(kept)[-keep_last:], *map(folder.best_weights, best_steps)}
    for path in [*paths, *folder.best_weights(step).parent.glob("step-*.pt")]:
        if path not in kept:
            path.unlink()


def average(paths: Sequence[Path]) -> Weights:
    """The mean of the weights in these files. Counters keep the first file's value."""
    first = load(paths[0])["state_dict"]
    sums = {name: value.double() for name, value in first.items() if value.is_floating_point()}
    for path in paths[1:]:
        weights = load(path)["state_dict"]
        for name in sums:
            sums[name] += weights[name]
    means = {name: (total / len(paths)).to(first[name].dtype) for name, total in sums.items()}
    return first | means
