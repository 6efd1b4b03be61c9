"""The n-gram estimator's time and memory on German text, beside `lmplz` if it is on the PATH.

python -m benchmarks.lm [TEXT ...] [--sentences N] [--repeat N]
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import sentencepiece

from asrflow.base.console import say, say_table
from asrflow.config.compose import compose_config
from asrflow.lm.arpa import read_sizes, spell_tokens
from asrflow.lm.building import read_sentences
from asrflow.text.normalise import Normaliser
from benchmarks.measure import describe_machine, measure, real_data

_PIECES = 1024
_PRUNE = (0, 0, 1)
_BUILTIN = """
import sys
from pathlib import Path
from asrflow.lm.estimators import estimate_builtin
text, arpa, order, *prune = sys.argv[1:]
estimate_builtin(Path(text), Path(arpa), int(order), list(map(int, prune)))
"""


def write_texts(files: Sequence[Path], limit: int | None, repeat: int, folder: Path) -> int:
    """words.txt and tokens.txt, as the lm stage writes them for either estimator."""
    normalise = Normaliser(compose_config().text)
    sentences = list(islice((s for path in files for s in read_sentences(path, normalise)), limit))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences[::10]),
        model_prefix=str(folder / "bpe"),
        model_type="bpe",
        vocab_size=_PIECES,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    tokenizer = sentencepiece.SentencePieceProcessor(str(folder / "bpe.model"))
    tokens = map(spell_tokens, tokenizer.encode(sentences))
    for name, lines in (("words", sentences), ("tokens", tokens)):
        text = "".join(f"{line}\n" for line in lines)
        (folder / f"{name}.txt").write_text(text * repeat, encoding="utf-8")
    return len(sentences) * repeat


def largest_difference(first: Path, second: Path) -> float:
    """Between the log10 probabilities and backoffs of two files that hold the same n-grams."""

    def entries(path: Path) -> dict[bytes, list[bytes]]:
        rows = (line.split(b"\t") for line in path.read_bytes().split(b"\n"))
        # The probability of <s> is never used, and each writes a value of its own there.
        return {row[1]: row[::2] for row in rows if len(row) > 1 and row[1] != b"<s>"}

    ours, theirs = entries(first), entries(second)
    if ours.keys() != theirs.keys():
        raise SystemExit(f"the two models differ in {len(ours.keys() ^ theirs.keys()):,} n-grams")
    return max(
        abs(float(a) - float(b))
        for ngram, values in ours.items()
        for a, b in zip(values, theirs[ngram], strict=True)
    )


def compare(text: Path, order: int, prune: Sequence[int], lmplz_memory: str) -> list[str]:
    ours_file, theirs_file = text.with_suffix(".ours"), text.with_suffix(".theirs")
    ours = measure([sys.executable, "-c", _BUILTIN, text, ours_file, order, *prune])
    row = [f"{text.stem} {order}-gram", str(list(prune)), f"{sum(read_sizes(ours_file)):,}"]
    row += [f"{ours.seconds:.2f} s", f"{ours.peak_mb:.0f} MB"]
    if not shutil.which("lmplz"):
        return row + ["-"] * 5
    options = ("--discount_fallback", "-S", lmplz_memory, "-T", f"{text.parent}/")
    theirs = measure(
        ["lmplz", "-o", order, *options, "--text", text, "--arpa", theirs_file, "--prune", *prune]
    )
    return [
        *row,
        f"{theirs.seconds:.2f} s",
        f"{theirs.peak_mb:.0f} MB",
        f"{ours.seconds / theirs.seconds:.2f}",
        f"{ours.peak_bytes / theirs.peak_bytes:.2f}",
        f"{largest_difference(ours_file, theirs_file):.1e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "text", nargs="*", type=Path, help="default: text/de_*.txt of the test data"
    )
    parser.add_argument("--sentences", type=int, help="use only the first N")
    parser.add_argument("--repeat", type=int, default=1, help="more text, no more distinct n-grams")
    parser.add_argument("--lmplz-memory", default="200M", help="its -S; it claims what it is given")
    arguments = parser.parse_args()
    files = arguments.text or sorted((real_data() / "text").glob("de_*.txt"))
    if not files:
        return say("Skipped: name text files, or set ASRFLOW_TEST_DATA.")
    defaults = compose_config().lm
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sentences = write_texts(files, arguments.sentences, arguments.repeat, folder)
        say(f"{sentences:,} sentences, {_PIECES:,} pieces; {describe_machine()}\n")
        rows = [
            compare(folder / f"{name}.txt", order, prune, arguments.lmplz_memory)
            for name, order in (("words", defaults.word_order), ("tokens", defaults.token_order))
            for prune in ((0,), _PRUNE)
        ]
    header = ("model", "prune", "n-grams", "time", "memory", "lmplz time", "lmplz memory")
    say_table((*header, "time ratio", "memory ratio", "largest difference"), rows)


if __name__ == "__main__":
    main()
