"""Reading the merged manifests, whose rows are checked and whose audio is 16 kHz mono."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from asrflow.base.errors import UserError
from asrflow.base.files import read_json_lines

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

SAMPLE_RATE = 16_000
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

    def load_audio(self) -> Audio:
        import soundfile

        start, frames = round(self.offset * SAMPLE_RATE), round(self.duration * SAMPLE_RATE)
        try:
            return soundfile.read(self.audio_filepath, frames, start, dtype="float32")[0]
        except soundfile.LibsndfileError as error:
            raise UserError(
                f"{self.audio_filepath} could be read when the corpus was merged, but not now "
                f"({error.error_string}) Put it back, or name the corpus at its new place."
            ) from error


def merged_manifest(merge_folder: Path, split: str) -> Path:
    return merge_folder / f"{split}_manifest_merged.json"


def read_rows(manifest: Path) -> Iterator[Row]:
    folder = manifest.absolute().parent
    return (Row.from_record(record, folder) for record in read_json_lines(manifest))
