"""`asrflow-tokenizer` against NeMo's own way to build a BPE tokenizer, as whole processes.

    python -m benchmarks.tokenizer [--sentences 2000000] [--times 10] [--new-words]

Both get a manifest of German sentences whose words are drawn, at their natural frequencies, from
real text. asrflow then gets a manifest `--times` as long, to show how its memory grows.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from asrflow.base.console import format_seconds, say, say_table
from benchmarks.measure import Measurement, describe_machine, measure, real_data

VOCAB_SIZE = 1024
_BATCH = 20_000
# What NeMo's script does. The script itself is not part of the installed package.
_STOCK = """
import json, sys
from nemo.collections.common.tokenizers.sentencepiece_tokenizer import create_spt_model
manifest, folder, size = sys.argv[1:]
with open(manifest) as rows, open(f"{folder}.txt", "w") as document:
    for row in rows:
        document.write(json.loads(row)["text"] + "\\n")
        document.flush()
create_spt_model(f"{folder}.txt", int(size), -1, True, "bpe", folder)
"""


def manifest_lines(real: list[list[str]], count: int, new_words: bool) -> Iterator[str]:
    """With `new_words`, compounds are coined at the rate at which real text would bring new words.

    By Heaps' law a text of n words has about n^b distinct ones; b is fitted to the real text.
    """
    words = [json.dumps(word, ensure_ascii=False)[1:-1] for sentence in real for word in sentence]
    pool = np.array(words, dtype=object)
    stems = np.array(sorted({word for word in words if word.isalpha()}), dtype=object)
    lengths = np.array([len(sentence) for sentence in real])
    random = np.random.default_rng(0)
    distinct = len(set(words))
    growth = np.log2(distinct / len(set(random.permutation(pool)[::2])))
    written = coined = 0
    for first in range(0, count, _BATCH):
        ends = random.choice(lengths, min(_BATCH, count - first)).cumsum()
        drawn = random.choice(pool, ends[-1])
        written += len(drawn)
        due = int(distinct * (written / len(pool)) ** growth) - distinct - coined
        if new_words and due > 0:
            places = random.choice(len(drawn), due, replace=False)
            heads, tails = random.choice(stems, (2, due))
            drawn[places] = [head + tail.lower() for head, tail in zip(heads, tails, strict=True)]
            coined += due
        text, stops = drawn.tolist(), ends.tolist()
        yield "".join(
            f'{{"audio_filepath": "{n}.wav", "duration": 4.0, "text": "{" ".join(text[a:b])}"}}\n'
            for n, (a, b) in enumerate(zip([0, *stops], stops, strict=False), first)
        )


def run_asrflow(manifest: Path, root: Path) -> Measurement:
    flags = [f"--manifest={manifest}", f"--data_root={root}", f"--vocab_size={VOCAB_SIZE}"]
    return measure(
        [sys.executable, "-m", "asrflow.cli.tokenizer_script", "--tokenizer=spe", *flags]
    )


def say_runs(*runs: tuple[str, Measurement], sentences: int) -> None:
    say_table(
        (f"{sentences:,} sentences", "time", "CPU time", "peak memory"),
        [
            (label, *map(format_seconds, (run.seconds, run.cpu_seconds)), f"{run.peak_mb:,.0f} MB")
            for label, run in runs
        ],
    )


def main() -> None:
    data = real_data()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, nargs="+", default=sorted(data.glob("text/de_*.txt")))
    parser.add_argument("--sentences", type=int, default=2_000_000)
    parser.add_argument("--times", type=int, default=10, help="1 leaves out the longer manifest")
    parser.add_argument("--new-words", action="store_true", help="let the vocabulary keep growing")
    arguments = parser.parse_args()
    if not arguments.text:
        return say("Skipped: give --text FILE with one sentence a line, or set ASRFLOW_TEST_DATA.")
    lines = (line for path in arguments.text for line in path.read_text("utf-8").splitlines())
    real = [words for words in map(str.split, lines) if words]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def manifest_of(count: int) -> Path:
            with (folder / "manifest.json").open("w", encoding="utf-8") as file:
                file.writelines(manifest_lines(real, count, arguments.new_words))
            return folder / "manifest.json"

        manifest = manifest_of(arguments.sentences)
        stock = measure([sys.executable, "-c", _STOCK, manifest, folder / "stock", VOCAB_SIZE])
        ours = run_asrflow(manifest, folder)
        identical = all(
            (folder / "stock" / file).read_bytes()
            == (folder / f"tokenizer_spe_bpe_v{VOCAB_SIZE}" / file).read_bytes()
            for file in ("tokenizer.vocab", "vocab.txt")
        )
        say(f"BPE with {VOCAB_SIZE} pieces; {describe_machine()}\n")
        say_runs(("NeMo", stock), ("asrflow", ours), sentences=arguments.sentences)
        say(f"identical vocabulary: {'yes' if identical else 'NO'}")
        say(f"speed: {stock.seconds / ours.seconds:.1f}× NeMo's (target: at least 3)")
        say(f"memory: {ours.peak_bytes / stock.peak_bytes:.2f} of NeMo's (target: at most 0.25)\n")
        if arguments.times > 1:
            count = arguments.sentences * arguments.times
            longer = run_asrflow(manifest_of(count), folder)
            say_runs(("asrflow", longer), sentences=count)
            say(f"memory: {longer.peak_bytes / ours.peak_bytes:.2f}× as much (target: at most 2)")
    if not identical:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
