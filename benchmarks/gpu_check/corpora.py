"""What the checks train on and decode, all made from the demo."""

import json
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from asrflow.base.bundle import DEMO_DIR
from asrflow.config.overrides import quoted
from asrflow.io.rows import SAMPLE_RATE, Row, read_rows
from benchmarks.gpu_check.runner import Setting

TRAINED_MODEL = Path(__file__).resolve().parents[2] / "tests/fixtures/demo_model/model.nemo"
"""So that decoding is checked even where training fails."""
_CLIPS_IN_A_ROW = range(1, 6)


def demo_rows(name: str, count: int | None = None) -> list[Row]:
    return list(islice(read_rows(DEMO_DIR / f"{name}.json"), count))


def held_out_rows(setting: Setting, split: str = "dev") -> list[Row]:
    return demo_rows(split, 3 if setting.is_small else None)


def short_corpus(setting: Setting) -> list[str]:
    """Overrides for a third of the demo's training rows."""
    splits = {
        "train": demo_rows("train_home", 24 if setting.is_small else None),
        **{split: held_out_rows(setting, split) for split in ("dev", "test")},
    }
    return [
        _source(split, setting.scratch / f"{split}.json", map(_record, rows))
        for split, rows in splits.items()
    ]


def read_speech_corpus(setting: Setting) -> list[str]:
    """Overrides for rows of up to five clips each, which are about as long as LibriSpeech's."""
    names = ("train_home", "train_kitchen", "train_travel")
    clips = [row for name in names for row in demo_rows(name, 5 if setting.is_small else None)]
    recording = setting.scratch / "joined.wav"
    starts = join(clips, recording)
    records = (
        {
            "audio_filepath": str(recording),
            "offset": starts[first],
            "duration": starts[first + count] - starts[first],
            "text": " ".join(clip.text for clip in clips[first : first + count]),
        }
        for count in _CLIPS_IN_A_ROW
        for first in range(len(clips) - count)
    )
    return [*short_corpus(setting)[1:], _source("train", setting.scratch / "joined.json", records)]


def join(rows: Sequence[Row], path: Path) -> list[float]:
    """Write one recording. Returns where each row starts in it, and its end."""
    clips = [row.load_audio() for row in rows]
    soundfile.write(path, np.concatenate(clips), SAMPLE_RATE)
    return [samples / SAMPLE_RATE for samples in accumulate(map(len, clips), initial=0)]


def root_for(setting: Setting, name: str) -> str:
    return f"root={quoted(str(setting.scratch / name))}"


def _record(row: Row) -> dict[str, Any]:
    return {"audio_filepath": row.audio_filepath, "duration": row.duration, "text": row.text}


def _source(split: str, path: Path, records: Iterable[dict[str, Any]]) -> str:
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return f"corpus.{split}={quoted(str(path))}"
