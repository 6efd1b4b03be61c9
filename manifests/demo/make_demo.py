"""Make the demo corpus: German sentences, put together from the phrases below, spoken by espeak-ng.

python manifests/demo/make_demo.py
"""

import io
import itertools
import json
import random
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import soundfile
import soxr

FOLDER = Path(__file__).parent
SAMPLE_RATE = 16_000
OPUS_COMPRESSION = 0.965  # about 15 kbit/s

# Each topic is (who, does, when or where, what).
TOPICS = {
    "kitchen": (
        "die Köchin|der Bäcker|meine Mutter|unser Nachbar|das Mädchen|der Großvater",
        "kocht|kauft|bestellt|holt|möchte|genießt",
        "heute|am Mittag|in der Küche|jeden Sonntag|zum Frühstück|später|immer",
        "heiße Suppe|süße Äpfel|frischen Kaffee|grünen Tee|zwölf Brötchen|weiße Bohnen|viel Käse",
    ),
    "travel": (
        "der Schaffner|die Ärztin|ein Schüler|die Familie|mein Bruder|der König",
        "fährt|läuft|kommt|rennt|wandert|reist",
        "morgen|im Sommer|um fünf Uhr|bei Regen|plötzlich|schnell|am Mittwoch",
        "über die Brücke|zum Bahnhof|an den See|durch das Dorf|nach Köln|auf die Straße|ans Meer",
    ),
    "home": (
        "die Lehrerin|der Gärtner|seine Schwester|ein Junge|die Künstlerin|der Müller",
        "öffnet|schließt|putzt|sucht|prüft|bemalt",
        "gerne|am Abend|draußen|im Frühling|oft|mit Mühe|wieder",
        "die große Tür|das alte Fenster|den schönen Koffer|vier Schränke|das Zimmer|die Hütte",
    ),
}

# Manifest: (topics, espeak-ng's voice variants, sentences).
SETS = {
    "train_kitchen": (["kitchen"], ["m1", "f1", "m3", "f4", "m6"], 130),
    "train_travel": (["travel"], ["m1", "f1", "m3", "f4", "m7", "f5"], 130),
    "train_home": (["home"], ["m3", "f1", "m6", "f5", "m7", "f4"], 130),
    "dev": (list(TOPICS), ["m4", "f3"], 45),
    "test": (list(TOPICS), ["m2", "f2"], 45),
}


def sentences(topic: str, rng: random.Random) -> Iterator[str]:
    """Each combination of the topic's phrases once, in one of three word orders."""
    combinations = list(itertools.product(*(phrases.split("|") for phrases in TOPICS[topic])))
    rng.shuffle(combinations)
    for who, does, when, what in combinations:
        sentence = rng.choice(
            [
                f"{who} {does} {when} {what}.",
                f"{when} {does} {who} {what}.",
                f"{does} {who} {when} {what}?",
            ]
        )
        yield sentence[0].upper() + sentence[1:]


def speak(sentence: str, voice: str, path: Path, rng: random.Random) -> float:
    speed, pitch = rng.randint(135, 175), rng.randint(35, 65)
    command = ["espeak-ng", "-v", f"de+{voice}", "-s", str(speed), "-p", str(pitch), "--stdout"]
    wave = subprocess.run([*command, sentence], capture_output=True, check=True).stdout
    audio, rate = soundfile.read(io.BytesIO(wave))
    audio = 0.8 * soxr.resample(audio, rate, SAMPLE_RATE)
    soundfile.write(
        path, audio, SAMPLE_RATE, "OPUS", format="OGG", compression_level=OPUS_COMPRESSION
    )
    return soundfile.info(path).duration


def main() -> None:
    rng = random.Random(0)
    unused = {topic: sentences(topic, rng) for topic in TOPICS}
    shutil.rmtree(FOLDER / "audio", ignore_errors=True)
    (FOLDER / "audio").mkdir()
    for name, (topics, voices, count) in SETS.items():
        with (FOLDER / f"{name}.json").open("w", encoding="utf-8") as manifest:
            for index in range(count):
                sentence = next(unused[topics[index % len(topics)]])
                voice, audio = voices[index % len(voices)], f"audio/{name}_{index:03}.ogg"
                row = {
                    "audio_filepath": audio,
                    "duration": round(speak(sentence, voice, FOLDER / audio, rng), 4),
                    "text": sentence.lower().replace(".", "").replace("?", ""),
                    "speaker": voice,
                }
                print(json.dumps(row, ensure_ascii=False), file=manifest)


if __name__ == "__main__":
    main()
