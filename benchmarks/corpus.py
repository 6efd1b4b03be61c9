"""Speed and memory of `asrflow merge`, against Lhotse's `Recording.from_file`.

    python -m benchmarks.corpus [--rows 1000000] [--folder DIR]

Every row has a WAV file of its own, 2 to 8 s long. The files are sparse, so a million of them
take about 4 GB of disk.

asrflow is timed as a whole command, from start-up to the published artifact.
Lhotse is timed on its calls alone, in as many processes and without its import. The two are
compared on the first tenth of the files, just after those were read into the page cache. They take
turns three times, and the pair with the middle ratio counts.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import struct
import sys
import tempfile
import time
from pathlib import Path

from asrflow.base.console import say, say_table
from asrflow.base.parallel import usable_cores
from benchmarks.measure import Measurement, describe_machine, measure

TEXT = (
    "der die das und nicht über größere Straße Kinder fährt morgen Abend schön Fluss Brücke "
    "Bahnhof zwölf Äpfel heute wieder langsam Garten Musik hören während draußen Regen fällt"
)
WORDS = TEXT.split()
FILES_PER_FOLDER = 1000
TURNS = 3


def write_folder(task: tuple[Path, int, int]) -> str:
    """Write one folder of clips and return their lines of the manifest."""
    top, number, count = task
    rng, lines = random.Random(number), []
    (top / f"{number:04d}").mkdir()
    for clip in range(count):
        name, size = f"{number:04d}/{clip:03d}.wav", 2 * rng.randrange(32_000, 128_000)
        fields = (b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, 16_000, 32_000, 2, 16, b"data", size)
        with open(top / name, "wb", buffering=0) as file:
            file.write(struct.pack("<4sI8sIHHIIHH4sI", *fields) + rng.randbytes(256))
            file.truncate(44 + size)
        text = " ".join(rng.choices(WORDS, k=round(size / 16_000))).capitalize() + "."
        row = {"audio_filepath": name, "duration": round(size / 32_000, 3), "text": text}
        lines.append(json.dumps(row | {"speaker": f"s{rng.randrange(5000)}"}, ensure_ascii=False))
    return "\n".join(lines) + "\n"


def write_corpus(top: Path, rows: int) -> None:
    """large.json has all the rows, and small.json the first tenth."""
    tasks = [(top, number, FILES_PER_FOLDER) for number in range(rows // FILES_PER_FOLDER)]
    top.mkdir(parents=True)
    with (
        multiprocessing.Pool(usable_cores()) as pool,
        open(top / "small.json", "w", encoding="utf-8") as small,
        open(top / "large.partial", "w", encoding="utf-8") as large,
    ):
        for number, lines in enumerate(pool.imap(write_folder, tasks)):
            large.write(lines)
            small.write(lines if number < len(tasks) // 10 else "")
    (top / "large.partial").rename(top / "large.json")
    os.sync()  # So that writing them back does not compete with the timed runs.


def read_with_lhotse(paths: list[str]) -> float:
    """Returns the CPU seconds that it took."""
    from lhotse import Recording

    started = time.process_time()
    for path in paths:
        Recording.from_file(path)
    return time.process_time() - started


def time_lhotse(manifest: Path) -> None:
    with manifest.open("rb") as file:
        paths = [f"{manifest.parent}/{json.loads(line)['audio_filepath']}" for line in file]
    read_with_lhotse(paths[:10])  # Imports it and picks its backend, before the clock starts.
    tasks = [paths[start : start + 1000] for start in range(0, len(paths), 1000)]
    with multiprocessing.get_context("fork").Pool(usable_cores()) as pool:
        started = time.perf_counter()
        cpu_seconds = sum(pool.imap(read_with_lhotse, tasks))
        print(json.dumps({"seconds": time.perf_counter() - started, "cpu_seconds": cpu_seconds}))


def merge(manifest: Path, root: Path, rows: int, reused: bool) -> Measurement:
    settings = [f"root={root}", f"corpus.train={manifest}", "corpus.check=header", "--json"]
    result = measure([sys.executable, "-m", "asrflow", "merge", *settings])
    stage = json.loads(result.stdout)["merge"]
    kept = stage["metrics"]["train"]["rows"] + stage["metrics"]["dev"]["rows"]
    if (kept, stage["reused"]) != (rows, reused):
        raise SystemExit(f"kept {kept:,} of {rows:,} rows, and reused is {stage['reused']}")
    return result


def beside_lhotse(corpus: Path, root: Path, rows: int) -> tuple[Measurement, Measurement]:
    """Lhotse finds its files in the page cache, so it is compared with a merge that does too."""
    ours = merge(corpus / "small.json", root, rows, reused=False)
    command = [sys.executable, "-m", "benchmarks.corpus", "--lhotse", corpus / "small.json"]
    return ours, Measurement(**json.loads(measure(command).stdout), peak_bytes=0, stdout="")


def compare(corpus: Path, scratch: Path, rows: int) -> bool:
    large = merge(corpus / "large.json", scratch / "large", rows, reused=False)
    again = merge(corpus / "large.json", scratch / "large", rows, reused=True)
    small = merge(corpus / "small.json", scratch / "small", rows // 10, reused=False)
    pairs = [beside_lhotse(corpus, scratch / f"turn-{turn}", rows // 10) for turn in range(TURNS)]
    pairs.sort(key=lambda pair: pair[1].seconds / pair[0].seconds)
    ratios = [f"{theirs.seconds / ours.seconds:.2f}" for ours, theirs in pairs]
    cached, lhotse = pairs[TURNS // 2]
    runs = [
        ("Recording.from_file, files just read", rows // 10, lhotse),
        ("merge, files just read", rows // 10, cached),
        ("merge", rows // 10, small),
        ("merge", rows, large),
        ("merge, unchanged", rows, again),
    ]
    say_table(
        ("run", "rows", "seconds", "CPU seconds", "rows a second", "peak MB"),
        [
            (
                name,
                f"{count:,}",
                f"{run.seconds:.1f}",
                f"{run.cpu_seconds:.1f}",
                f"{count / run.seconds:,.0f}",
                f"{run.peak_mb:.0f}" if run.peak_bytes else "-",
            )
            for name, count, run in runs
        ],
    )
    speed, growth = lhotse.seconds / cached.seconds, large.seconds / small.seconds
    share, memory = again.seconds / large.seconds, max(large.peak_mb, again.peak_mb)
    targets = [
        ("rows a second, over Lhotse's", f"{speed:.2f}x", "at least 2x", speed >= 2),
        ("time for ten times the rows", f"{growth:.1f}x", "at most 12x", growth <= 12),
        ("peak memory of all processes", f"{memory:.0f} MB", "under 1,000 MB", memory < 1000),
        ("unchanged, over the first run", f"{share:.2f}", "under 0.2", share < 0.2),
    ]
    say_table(
        ("measure", "result", "target", "met"),
        [(*cells, "yes" if met else "NO") for *cells, met in targets],
    )
    say(f"Over Lhotse's rate, in each turn: {', '.join(ratios)}")
    say(describe_machine())
    return all(target[-1] for target in targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000, help="a multiple of 10,000")
    parser.add_argument("--folder", type=Path, help="keep the generated corpus here for next time")
    parser.add_argument("--lhotse", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.lhotse:
        return time_lhotse(arguments.lhotse)
    if arguments.rows <= 0 or arguments.rows % (10 * FILES_PER_FOLDER):
        parser.error("--rows must be a multiple of 10,000")
    with tempfile.TemporaryDirectory() as scratch:
        corpus = (arguments.folder or Path(scratch)).absolute() / f"corpus-{arguments.rows}"
        if not (corpus / "large.json").exists():
            shutil.rmtree(corpus, ignore_errors=True)
            write_corpus(corpus, arguments.rows)
        sys.exit(0 if compare(corpus, Path(scratch), arguments.rows) else 1)


if __name__ == "__main__":
    main()
