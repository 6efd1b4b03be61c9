"""Small corpora of noise, in the layouts that real ones have, and a quick way to merge them."""

import json
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from asrflow.base.files import read_json_lines
from asrflow.config.compose import compose_config
from asrflow.config.schema import typed_config
from asrflow.io.rows import merged_manifest, read_rows
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact


def noise(seed, seconds=1.0, rate=16_000, channels=1):
    rng = np.random.RandomState(zlib.crc32(str(seed).encode()))
    return rng.randint(-8000, 8000, (round(seconds * rate), channels)).astype(np.int16)


def write_clip(path, seconds=1.0, rate=16_000, channels=1, seed=None, **options):
    """Noise that follows the file's name, unless `seed` is given."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".opus":
        options = {"format": "OGG", "subtype": "OPUS"}
    samples = noise(path.name if seed is None else seed, seconds, rate, channels)
    soundfile.write(path, samples, rate, **options)
    return path


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    texts = (
        line if isinstance(line, str) else json.dumps(line, ensure_ascii=False) for line in lines
    )
    path.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
    return path


def clip_row(folder, name, text="ein satz", seconds=1.0, **fields):
    write_clip(folder / name, seconds)
    return {"audio_filepath": name, "duration": seconds, "text": text, **fields}


def write_corpus(manifest, rows=4, speakers=None):
    """A manifest of sound rows, whose audio and text follow the manifest's name."""
    records = [
        clip_row(manifest.parent, f"{manifest.stem}{i}.wav", f"{manifest.stem} {i}")
        | ({"speaker": f"s{i % speakers}"} if speakers else {})
        for i in range(rows)
    ]
    return write_lines(manifest, records)


def write_common_voice(folder, splits):
    for split, sentences in splits.items():
        lines = ["client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tgender\taccents\tlocale"]
        for i, sentence in enumerate(sentences):
            name = f"common_voice_{folder.name}_{split}{i}.mp3"
            write_clip(folder / "clips" / name, 1.5, 32_000)
            lines.append(f"cv{split}{i}\t{name}\t{sentence}\t2\t0\t\t\t\t{folder.name}")
        write_lines(folder / f"{split}.tsv", lines)
    return folder


def write_mls(folder, splits, suffix=".flac"):
    for speaker, (split, sentences) in enumerate(splits.items(), 100):
        names = [f"{speaker}_7_{i:06d}" for i in range(len(sentences))]
        for name in names:
            write_clip(folder / split / "audio" / str(speaker) / "7" / f"{name}{suffix}", 1.5)
        write_lines(
            folder / split / "transcripts.txt", map("\t".join, zip(names, sentences, strict=True))
        )
    return folder


def write_voxpopuli(folder, splits):
    for split, sentences in splits.items():
        lines = ["id\traw_text\tnormalized_text\tspeaker_id\tsplit\tgender"]
        for i, sentence in enumerate(sentences):
            name = f"20180207-0900-PLENARY-{split}-{folder.name}_20180207-09:01:02_{i}"
            write_clip(folder / "2018" / f"{name}.ogg", 1.5)
            lines.append(
                f"{name}\tEdited.\t{sentence}\t{f'vp{split}' if i else None}\t{split}\tmale"
            )
        write_lines(folder / f"asr_{split}.tsv", lines)
    return folder


def write_librispeech(folder, subsets):
    for speaker, (subset, sentences) in enumerate(subsets.items(), 10):
        chapter = folder / subset / str(speaker) / "5"
        names = [f"{speaker}-5-{i:04d}" for i in range(len(sentences))]
        for name in names:
            write_clip(chapter / f"{name}.flac")
        write_lines(
            chapter / f"{speaker}-5.trans.txt", map(" ".join, zip(names, sentences, strict=True))
        )
    return folder


@dataclass(frozen=True)
class Merged:
    artifact: Artifact
    reused: bool

    @property
    def metrics(self):
        return self.artifact.metrics

    @property
    def rejected(self):
        return list(read_json_lines(self.artifact.path / "rejected.jsonl"))

    @property
    def reasons(self):
        return [(row["line"], row["reason"]) for row in self.rejected]

    def rows(self, split="train"):
        return list(read_rows(merged_manifest(self.artifact.path, split)))

    def texts(self, split="train"):
        return [row.text for row in self.rows(split)]


@cache
def _defaults():
    return compose_config([]).model_dump(mode="json")


def run_in(root, text=None, shard=None, **corpus):
    """A Run with these settings, without the time that Hydra takes."""
    raw = _defaults() | {"root": root}
    for section, given in (("corpus", corpus), ("text", text), ("shard", shard)):
        raw[section] = raw[section] | (given or {})
    return Run(typed_config(raw))


def merge_in(root, **settings):
    run = run_in(Path(root), **settings)
    return Merged(run.need("merge"), run.results["merge"].reused)
