"""Recordings and rows with known faults, for `align` and `audit`, and the measures of a result."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from asrflow.base.files import read_json_lines
from asrflow.corpus.audio.stream import Recording
from asrflow.io.rows import SAMPLE_RATE
from asrflow.scoring.errors import GAP, align

FAULTS = ("another row's text", "half the text missing", "half as much again added")


def rows_of(manifest):
    """With absolute paths."""
    return [
        row | {"audio_filepath": str(manifest.parent / row["audio_filepath"])}
        for row in read_json_lines(manifest)
    ]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def audio_of(path):
    return np.concatenate(list(Recording(str(path)).blocks()))


@dataclass
class Sentence:
    start: float
    end: float
    text: str


def join_rows(rows, path, pause=0.3):
    """Write their audio as one recording, and return where each lies."""
    clips = [audio_of(row["audio_filepath"]) for row in rows]
    gap = np.random.default_rng(0).normal(0, 1e-4, round(pause * SAMPLE_RATE))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.concatenate([part for c in clips for part in (c, gap)]), SAMPLE_RATE)
    ends = np.cumsum([len(clip) / SAMPLE_RATE + pause for clip in clips])
    return [
        Sentence(*each) for each in zip([0, *ends], ends, (r["text"] for r in rows), strict=False)
    ]


def spoil(rows, share=0.1, seed=0):
    """The rows, of which some have a wrong text and a `fault`."""
    draw, spoilt = random.Random(seed), [dict(row) for row in rows]
    for number, place in enumerate(draw.sample(range(len(rows)), round(share * len(rows)))):
        own, others = rows[place]["text"].split(), [*rows[:place], *rows[place + 1 :]]
        other = " ".join(row["text"] for row in draw.sample(others, 8)).split()
        half = (len(own) + 1) // 2
        texts = (draw.choice(others)["text"].split(), own[: len(own) - half], own + other[:half])
        spoilt[place] |= {"text": " ".join(texts[number % 3]), "fault": FAULTS[number % 3]}
    return spoilt


def found_and_lost(audit_folder: Path):
    """The share of spoilt rows that an audit dropped, and that of the others."""
    kept, dropped = (
        ["fault" in row for row in read_json_lines(audit_folder / name)]
        for name in ("manifest.json", "rejected.jsonl")
    )
    return tuple(dropped.count(bad) / (kept + dropped).count(bad) for bad in (True, False))


def misplaced_words(rows, sentences, slack=0.25):
    """How many words of one recording's rows were not said between their row's start and end.

    Only the times of whole sentences are known, so a cut inside a sentence is not judged by this.
    """
    said = [(word, each) for each in sentences for word in each.text.lower().split()]
    kept = [(word, row) for row in rows for word in row["text"].split()]
    said_in, kept_in = (iter([place for _, place in words]) for words in (said, kept))
    wrong = 0
    for true, given in align(*(" ".join(word for word, _ in each) for each in (said, kept)), False):
        sentence = None if true == GAP else next(said_in)
        if given != GAP:
            row = next(kept_in)
            start, end = row["offset"] + slack, row["offset"] + row["duration"] - slack
            wrong += not (true == given and sentence.start < end and start < sentence.end)
    return wrong


def not_speech(seconds=8):
    """Silence, hiss, held chords, and a plucked tune over drums."""
    draw, time = np.random.default_rng(0), np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    hiss = draw.normal(0, 1, len(time))

    def notes(a_second):
        pitch = 220 * 2 ** (draw.choice([0, 2, 4, 7, 9, 12], seconds * a_second) / 12)
        phase = 2 * np.pi * np.cumsum(pitch[(time * a_second).astype(int)]) / SAMPLE_RATE
        return sum(np.sin(overtone * phase) / overtone for overtone in range(1, 7))

    tune = notes(4) * np.exp(-14 * (time % 0.25)) + hiss * np.exp(-40 * (time % 0.5)) / 2
    sounds = {"silence": 0 * hiss, "hiss": hiss / 5, "chords": notes(1) + notes(2), "tune": tune}
    return {name: (sound / 8).astype(np.float32) for name, sound in sounds.items()}
