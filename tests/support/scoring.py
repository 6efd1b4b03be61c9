"""Small dev and test sets for the shared model."""

import json

import numpy as np
import soundfile

from asrflow.io.rows import SAMPLE_RATE, merged_manifest, read_rows


def rows_of(trained, split, count=None):
    return list(read_rows(merged_manifest(trained.merge.path, split)))[:count]


def write_manifest(path, rows, **changes):
    records = (
        {
            "audio_filepath": row.audio_filepath,
            "duration": row.duration,
            "text": row.text,
            **changes,
        }
        for row in rows
    )
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def join_clips(path, rows, gap_seconds):
    """Write the rows as one recording, a clip at a time. Returns each clip's start."""
    starts = []
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1, "PCM_16") as recording:
        for row in rows:
            starts.append(recording.frames / SAMPLE_RATE)
            recording.write(np.pad(row.load_audio(), (0, round(gap_seconds * SAMPLE_RATE))))
    return starts


def make_models_misspell(monkeypatch):
    """Any model slightly prefers its rarest piece to "e": errors that an LM can mend."""
    from asrflow.acoustic.lean.model import LeanModel

    log_probs = LeanModel.log_probs

    def misspelling(model, clips):
        rows, right, wrong = log_probs(model, clips), model.pieces.index("e"), -2
        for row in rows:
            row[:, wrong] = row[:, right] + 0.2
        return [row.log_softmax(-1) for row in rows]

    monkeypatch.setattr(LeanModel, "log_probs", misspelling)
