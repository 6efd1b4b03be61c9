"""A few of the demo's clips as a user's own corpus, and a model that trains on it in a moment."""

import json
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import soundfile

from asrflow.base.bundle import DEMO_DIR
from asrflow.base.files import read_json_lines
from asrflow.io.rows import read_rows

SMALL_MODEL = [
    "model.encoder.n_layers=1",
    "model.encoder.d_model=16",
    "model.encoder.n_heads=2",
    "model.encoder.subsampling_conv_channels=4",
    "trainer.max_steps=4",
    "trainer.accelerator=cpu",
    "batch.seconds=8",
    "batch.workers=0",
]


@dataclass(frozen=True)
class SmallCorpus:
    folder: Path

    @classmethod
    def write(cls, folder, train=12, held_out=3, suffix="wav"):
        corpus = cls(folder)
        (folder / "clips").mkdir(parents=True)
        sources = {"train": "train_home", "dev": "dev", "test": "test"}
        for split, source in sources.items():
            rows = islice(
                read_rows(DEMO_DIR / f"{source}.json"), train if split == "train" else held_out
            )
            records = []
            for number, row in enumerate(rows):
                clip = f"clips/{split}{number}.{suffix}"
                soundfile.write(folder / clip, row.load_audio(), 16_000)
                records.append({"audio_filepath": clip, "text": row.text})
            corpus.save(split, records)
        return corpus

    @property
    def overrides(self):
        return [f"corpus.{split}={self.manifest(split)}" for split in ("train", "dev", "test")]

    def manifest(self, split):
        return self.folder / f"{split}.json"

    def save(self, split, records):
        self.manifest(split).write_text("".join(json.dumps(record) + "\n" for record in records))

    def edit_transcript(self, split):
        first, *others = read_json_lines(self.manifest(split))
        self.save(split, [first | {"text": first["text"] + " doch"}, *others])

    def replace_audio(self, clip):
        path = self.folder / "clips" / clip
        audio, rate = soundfile.read(path)
        soundfile.write(path, audio / 2, rate)
