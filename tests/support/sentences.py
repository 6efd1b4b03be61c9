"""Sentences in several scripts, corpora that carry them, and tokenizers built from them."""

import json
import random
from pathlib import Path

import numpy as np
import soundfile

from asrflow.base.bundle import DEMO_DIR
from asrflow.base.files import read_json_lines
from asrflow.config.compose import compose_config
from asrflow.tokenizer.building import build_tokenizer
from asrflow.tokenizer.counting import TextInput
from asrflow.tokenizer.loading import load_tokenizer, write_lines
from asrflow.tokenizer.request import TokenizerRequest
from asrflow.tokenizer.settings import TokenizerSettings

GERMAN = [row["text"] for row in read_json_lines(DEMO_DIR / "train_home.json")]
HINDI = ["मुझे हिंदी बोलना पसंद है", "कुत्ता बगीचे में खेल रहा है", "आज मौसम बहुत अच्छा है"]
JAPANESE = ["がっこうでパンを食べました", "ぼくは毎日ギターをひきます", "今日は雨がふっています"]

_DEFAULTS = compose_config([]).tokenizer.model_dump()


def text_file(path: Path, sentences) -> Path:
    write_lines(path, sentences)
    return path


def real_sentences(real_data: Path, name: str, count: int) -> list[str]:
    lines = (real_data / "text" / f"{name}.txt").read_text(encoding="utf-8").split("\n")
    return random.Random(0).sample([line for line in lines if line.strip()], count)


def request_for(vocab_size=128, coverage=1.0, **options) -> TokenizerRequest:
    return TokenizerRequest(TokenizerSettings(**_DEFAULTS | options), vocab_size, coverage)


def built(folder: Path, sentences, vocab_size=128, coverage=1.0, **options):
    """A tokenizer built as the pipeline builds it, from text that counts as normalised."""
    folder.mkdir(exist_ok=True)
    source = TextInput(text_file(folder / "text.txt", sentences), is_manifest=False)
    build_tokenizer(request_for(vocab_size, coverage, **options), [source], folder)
    return load_tokenizer(folder)


def manifest_of(path: Path, sentences, seconds=4.0) -> Path:
    """A manifest whose rows are overlapping stretches of one file of noise, its own."""
    audio = path.with_suffix(".wav")
    noise = np.random.default_rng(list(path.name.encode()))
    samples = round(16_000 * (seconds + 1 + 0.01 * len(sentences)))
    soundfile.write(audio, noise.uniform(-0.3, 0.3, samples), 16_000)
    rows = (
        {"audio_filepath": audio.name, "offset": n / 100, "duration": seconds, "text": text}
        for n, text in enumerate(sentences)
    )
    return text_file(path, map(json.dumps, rows))
