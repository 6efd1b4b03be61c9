"""Tar shards of the training audio, in NeMo's layout, with an index for reading any one row."""

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from asrflow.base.errors import UserError

if TYPE_CHECKING:
    from numpy.typing import NDArray

INDEX_NAME = "index.npy"
INDEX = np.dtype([("shard", "<u4"), ("offset", "<u8"), ("size", "<u8")])


def tar_name(shard: int | str) -> str:
    return f"audio_{shard}.tar"


class ShardReader:
    """Holds no open file, so it can be pickled, forked and used from threads."""

    def __init__(self, folder: Path) -> None:
        self._folder = Path(folder).absolute()
        self._index: NDArray[Any] = np.load(self._folder / INDEX_NAME)

    def __len__(self) -> int:
        return len(self._index)

    def load_audio(self, row_index: int) -> "NDArray[np.float32]":
        """The samples of a row of the merged train manifest, counted from 0."""
        import soundfile

        shard, offset, size = self._index[row_index].tolist()
        path = self._folder / tar_name(shard)
        try:
            with path.open("rb", buffering=0) as file:
                flac = os.pread(file.fileno(), size, offset)
            return soundfile.read(io.BytesIO(flac), dtype="float32")[0]
        except (OSError, soundfile.LibsndfileError) as error:
            raise UserError(
                f"{path} cannot be read at byte {offset:,} ({error}). "
                f"Delete {self._folder} to have the shards rebuilt."
            ) from error
