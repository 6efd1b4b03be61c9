"""A teacher's states for each training row: how they lie on disk, and reading them in time."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrflow.io.rows import SAMPLE_RATE

STATES_FILE, INDEX_FILE = "states.int8", "index.npz"


class TargetIndex(NamedTuple):
    starts: NDArray[np.int64]
    """Of each row's frames, and the end of the last."""
    scales: NDArray[np.float32]
    """From each stored component to its target."""
    frame_seconds: float


class TargetReader:
    """Holds no open file, so it can be pickled and forked."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / STATES_FILE
        with np.load(folder / INDEX_FILE) as arrays:
            self._index = TargetIndex(**arrays)
        self.width = len(self._index.scales)

    def at(
        self, row: int, frames: int, hop: float, speed: float, delay: int
    ) -> NDArray[np.float32]:
        """[frames, width], every `hop` samples of the row at `speed` and `delay` samples late."""
        (first, end), width = self._index.starts[row : row + 2], self.width
        stored = np.fromfile(self._path, np.int8, (end - first) * width, offset=first * width)
        states = stored.reshape(-1, width) * self._index.scales
        seconds = (np.arange(frames) * hop - delay) * speed / SAMPLE_RATE
        place = (seconds / self._index.frame_seconds).clip(0, len(states) - 1)
        before, after = np.floor(place).astype(int), np.ceil(place).astype(int)
        share = (place - before).astype(np.float32)[:, None]
        return (1 - share) * states[before] + share * states[after]
