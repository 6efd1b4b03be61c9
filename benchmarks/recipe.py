"""The recipe on several corpora: dev WER against steps and CPU time.

    python -m benchmarks.recipe [--corpora demo,an4,...] [--workspace FOLDER] [KEY=VALUE ...]

The runs are kept in the workspace, so the same command continues after a stop and reprints what
is finished. Overrides apply to every corpus: run it with and without one to see what it gives.
Only dev is read, so that nothing is tuned on test.
"""

import argparse
import json
from pathlib import Path

from asrflow.api import Artifact, AsrflowError, Workspace
from asrflow.base.console import format_rate, note, say, say_table
from asrflow.base.files import read_json_lines
from asrflow.config.overrides import quoted
from benchmarks.measure import describe_machine, real_data

# The folder of each below ASRFLOW_TEST_DATA, its text preset, and the most hours to train on.
CORPORA: dict[str, tuple[str, str, float | None] | None] = {
    "demo": None,
    "an4": ("an4", "default", None),
    "german": ("german", "de", None),
    "librispeech-1h": ("librispeech", "en", 1),
    "librispeech": ("librispeech", "en", None),
}
_POINTS_OF_A_CURVE = 10


def first_hours(manifest: Path, hours: float, part: Path) -> Path:
    """Whole speakers, as someone with less time would have recorded them."""
    rows, seconds = [], 0.0
    for row in sorted(read_json_lines(manifest), key=lambda row: str(row["speaker"])):
        if seconds >= hours * 3600 and row["speaker"] != rows[-1]["speaker"]:
            break
        rows.append(row | {"audio_filepath": str(manifest.parent / row["audio_filepath"])})
        seconds += row["duration"]
    part.parent.mkdir(parents=True, exist_ok=True)
    part.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return part


def corpus_overrides(name: str, workspace: Path) -> list[str] | None:
    """None where the corpus is not on this machine."""
    if (corpus := CORPORA[name]) is None:
        return []
    folder, preset, hours = corpus
    train, dev = (real_data() / folder / f"{split}.json" for split in ("train", "dev"))
    if not train.is_file():
        return None
    if hours:
        train = first_hours(train, hours, workspace / "parts" / f"{name}.json")
    return [
        f"corpus.train={quoted(str(train))}",
        f"corpus.dev={quoted(str(dev))}",
        f"text={preset}",
    ]


def show_curve(name: str, train: Artifact) -> None:
    points = [each for each in read_json_lines(train.path / "history.jsonl") if "val_wer" in each]
    every = -(-len(points) // _POINTS_OF_A_CURVE)
    say(f"\n{name}: {train.label}")
    say_table(
        ("step", "CPU seconds", "dev WER", "dev CER", "train CER"),
        [
            (
                f"{point['step']:,}",
                f"{point['cpu_seconds']:,.0f}",
                *(format_rate(point[rate]) for rate in ("val_wer", "val_cer", "train_cer")),
            )
            for point in points[::-every][::-1]
        ],
    )


def show_results(trained: dict[str, Artifact]) -> None:
    say(f"\nThe final models; {describe_machine()}.")
    say_table(
        ("corpus", "weights", "steps", "epochs", "threads", "CPU seconds", "dev WER", "dev CER"),
        [
            (
                name,
                *(f"{train.metrics[count]:,}" for count in ("parameters", "steps")),
                f"{train.metrics['epochs']:.1f}",
                str(train.metrics["threads"]),
                f"{train.metrics['cpu_seconds']:,.0f}",
                *(format_rate(train.metrics[rate]) for rate in ("val_wer", "val_cer")),
            )
            for name, train in trained.items()
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--corpora", default=",".join(CORPORA), help="default: %(default)s")
    parser.add_argument("--workspace", type=Path, default=Path(__file__).with_name("workspace"))
    arguments = parser.parse_intermixed_args()
    names = arguments.corpora.split(",")
    if unknown := set(names) - CORPORA.keys():
        parser.error(f"no corpus is called {min(unknown)}; there are {', '.join(CORPORA)}")
    workspace, trained = Workspace(arguments.workspace), {}
    for name in names:
        if (corpus := corpus_overrides(name, workspace.root)) is None:
            note(f"{name} is left out: it is not in {real_data()} (ASRFLOW_TEST_DATA).")
            continue
        try:
            trained[name] = workspace.train(*corpus, f"name={name}", *arguments.overrides)["train"]
        except AsrflowError as error:
            raise SystemExit(f"{name}: {error}") from None
    for name, train in trained.items():
        show_curve(name, train)
    show_results(trained)


if __name__ == "__main__":
    main()
