"""Time and memory of a very large corpus, from `merge` to the first steps of training.

    python -m benchmarks.scale [--rows 1000000 10000000] [--folder DIR]

Each source has 1,000 rows of 2 to 20 s. They are segments of 1,000 sparse WAV files of an hour.
Ten million rows take about 15 GB of disk.
"""

import argparse
import json
import random
import struct
import sys
import tempfile
from pathlib import Path

import msgspec

from asrflow.base.console import say, say_table
from benchmarks.corpus import WORDS
from benchmarks.measure import describe_machine, measure

_ROWS_A_SOURCE, _FILES, _FILE_SECONDS = 1000, 1000, 3600
_FIRST_STEPS = (
    *("model=conformer_ctc_tiny", "batch.seconds=60", "trainer.max_steps=10"),
    *("trainer.accelerator=cpu", "batch.workers=0"),
)


def write_corpus(top: Path, rows: int) -> list[str]:
    """Returns the overrides that name it."""
    rng, size = random.Random(0), 32_000 * _FILE_SECONDS
    fields = (b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, 16_000, 32_000, 2, 16, b"data", size)
    for number in range(_FILES + 1):
        with (top / f"{number}.wav").open("wb") as file:
            file.write(struct.pack("<4sI8sIHHIIHH4sI", *fields) + rng.randbytes(256))
            file.truncate(44 + size)
    texts = [" ".join(rng.choices(WORDS, k=2 * (2 + n % 19))) for n in range(19 * 5000)]

    def write(name: str, file: int, count: int) -> str:
        records = (
            {
                "audio_filepath": f"{file}.wav",
                "offset": rng.randrange(100 * (_FILE_SECONDS - 20)) / 100,
                "duration": 2 + number % 19,
                "text": texts[number],
            }
            for number in rng.choices(range(len(texts)), k=count)
        )
        (top / name).write_bytes(msgspec.json.Encoder().encode_lines(records))
        return str(top / name)

    train = [write(f"{n}.json", n % _FILES, _ROWS_A_SOURCE) for n in range(rows // _ROWS_A_SOURCE)]
    corpus = {"train": train, "dev": [write("dev.json", _FILES, 20)], "check": "header"}
    (presets := top / "conf" / "experiment").mkdir(parents=True)
    (presets / "large.yaml").write_text(f"# @package _global_\ncorpus: {json.dumps(corpus)}")
    return ["--config-dir", str(top / "conf"), "experiment=large", f"root={top / 'workspace'}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--folder", type=Path, help="for the corpus, which is removed afterwards")
    arguments, table = parser.parse_args(), []
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            words = [*write_corpus(Path(folder), rows), *_FIRST_STEPS]
            for command in ("merge", "tokenizer", "plan", "train"):
                took = measure([sys.executable, "-m", "asrflow", command, *words])
                table.append(
                    (f"{rows:,}", command, f"{took.cpu_seconds:.0f}", f"{took.peak_mb:,.0f}")
                )
                say("  ".join(table[-1]))
    say(f"\n{describe_machine()}")
    say_table(("rows", "command", "CPU s", "peak MB"), table)


if __name__ == "__main__":
    main()
