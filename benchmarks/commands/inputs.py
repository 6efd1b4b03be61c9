"""Speech of a wanted length, both as rows and as one recording with its text."""

from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import soundfile

from asrflow.io.rows import SAMPLE_RATE, read_rows


@dataclass(frozen=True)
class Speech:
    manifest: Path
    recording: Path
    texts: list[str]
    seconds: float

    @classmethod
    def write(cls, source: Path, least_seconds: float, folder: Path) -> Self:
        """The source's first rows, over again if it has too few."""
        folder.mkdir(parents=True)
        records, seconds, rows = [], 0.0, cycle(read_rows(source))
        with soundfile.SoundFile(folder / "whole.wav", "w", SAMPLE_RATE, 1) as whole:
            while seconds < least_seconds:
                row, name = next(rows), f"{len(records)}.wav"
                soundfile.write(folder / name, audio := row.load_audio(), SAMPLE_RATE)
                whole.write(np.pad(audio, (0, SAMPLE_RATE // 4)))
                records.append({"audio_filepath": name, "duration": row.duration, "text": row.text})
                seconds += row.duration
        (folder / "rows.json").write_bytes(msgspec.json.Encoder().encode_lines(records))
        texts = [str(record["text"]) for record in records]
        (folder / "whole.txt").write_text("\n".join(texts), encoding="utf-8")
        return cls(folder / "rows.json", folder / "whole.wav", texts, seconds)

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s" if self.seconds < 120 else f"{self.seconds / 60:.0f} min"
