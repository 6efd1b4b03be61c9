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
    """Any restored model slightly prefers its rarest piece to "e": errors that an LM can mend."""
    from asrflow.acoustic.model.model import AcousticModel

    restore = AcousticModel.restore

    def misspelling(*arguments):
        model = restore(*arguments)
        layer, right, wrong = model.ctc_head.decoder_layers[0], model.pieces.index("e"), -2
        layer.weight.data[wrong] = layer.weight.data[right]
        layer.bias.data[wrong] = layer.bias.data[right] + 0.2
        return model

    monkeypatch.setattr(AcousticModel, "restore", misspelling)
