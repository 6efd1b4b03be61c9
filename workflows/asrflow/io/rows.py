"""Reading the merged manifests, whose rows are checked."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from asrflow.base.errors import UserError
from asrflow.base.files import read_json_lines
from asrflow.io.audio.formats import SAMPLE_RATE as SAMPLE_RATE

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

SPLITS = ("train", "dev", "test")

Audio: TypeAlias = "NDArray[np.float32]"


@dataclass(frozen=True, slots=True)
class Row:
    """One utterance. `fields` is its whole record, with `source`, `speaker` and any extras."""

    audio_filepath: str
    offset: float
    duration: float
    text: str
    fields: dict[str, Any]

    @classmethod
    def from_record(cls, record: dict[str, Any], manifest_folder: Path) -> "Row":
        path = os.path.join(manifest_folder, record["audio_filepath"])
        return cls(path, record.get("offset", 0.0), record["duration"], record["text"], record)

    @property
    def channel(self) -> int | None:
        """Only a row that points at its unconverted source has one."""
        channel = self.fields.get("channel_selector")
        return channel if type(channel) is int else None

    def load_audio(self) -> Audio:
        """16 kHz mono. A row that is left for the shards to convert gives what they hold."""
        from asrflow.io.audio.file import AudioError
        from asrflow.io.audio.mono import load_clip

        try:
            return load_clip(self.audio_filepath, self.offset, self.duration, self.channel)
        except (AudioError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else f"it {error.fault}"
            raise UserError(
                f"{self.audio_filepath} could be read when the corpus was merged, but not now "
                f"({cause}). Put it back, or name the corpus at its new place."
            ) from error


def merged_manifest(merge_folder: Path, split: str) -> Path:
    return merge_folder / f"{split}_manifest_merged.json"


def read_rows(manifest: Path) -> Iterator[Row]:
    folder = manifest.absolute().parent
    return (Row.from_record(record, folder) for record in read_json_lines(manifest))
