"""Training speed: asrflow beside stock NeMo, and beside NeMo with its Lhotse buckets switched on.

    python -m benchmarks.training [--steps N] [--repeats N] [corpus.train=... model=... ...]

The sides run in turn, each in a process of its own, on one device. They share the model, the
tokenizer and the real audio in an optimiser step, which is that of 16 average rows.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from asrflow.base.console import note, say, say_table
from asrflow.config.compose import compose_config
from asrflow.config.overrides import quoted
from asrflow.config.recipe import CorpusFacts
from asrflow.corpus.metrics import MergeMetrics
from asrflow.pipeline.run import Run
from benchmarks.measure import describe_machine, measure

SIDES = {"stock": "stock NeMo", "tuned": "NeMo, Lhotse buckets", "asrflow": "asrflow"}
STOCK_BATCH_SIZE = 16
WARM_UP_STEPS = 3

Figures = dict[str, float]


def shared_by_all_sides(run: Run, steps: int) -> list[str]:
    """The overrides that give each side the same audio in a step, and no validation between."""
    facts = CorpusFacts.of(MergeMetrics.of(run.need("merge")).train)
    return [
        f"batch.seconds={STOCK_BATCH_SIZE * facts.seconds / facts.rows:.2f}",
        f"trainer.max_steps={steps}",
        f"trainer.val_check_interval={steps}",
        "trainer.devices=1",
    ]


def run_side(side: str, overrides: list[str], report: Path) -> tuple[Figures, str]:
    command = [sys.executable, "-m", "benchmarks.training_sides", side, report, *overrides]
    peak_mb = measure(command).peak_mb
    figures = json.loads(report.read_text())
    device = figures.pop("device")
    return {"peak_mb": peak_mb} | figures, device


def spread(values: list[float], layout: str) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:{layout}} ({low:{layout}} to {high:{layout}})"


def show(results: dict[str, list[Figures]]) -> None:
    def column(side: str, name: str) -> list[float]:
        return [figures[name] for figures in results[side]]

    def median(side: str, name: str) -> float:
        return statistics.median(column(side, name))

    say_table(
        (
            "",
            "audio s / s",
            "audio s / step",
            "padding",
            "data wait",
            "peak MB",
            "of the main process",
            "GPU MB",
        ),
        [
            (
                label,
                spread(column(side, "speed"), ",.1f"),
                f"{median(side, 'seconds_a_step'):.1f}",
                f"{median(side, 'padding'):.1%}",
                f"{median(side, 'data_wait'):.1%}",
                *(f"{median(side, name):,.0f}" for name in ("peak_mb", "main_mb", "gpu_mb")),
            )
            for side, label in SIDES.items()
        ],
    )
    for peer in ("stock", "tuned"):
        pairs = zip(column("asrflow", "speed"), column(peer, "speed"), strict=True)
        ratios = spread([ours / theirs for ours, theirs in pairs], ".2f")
        say(f"asrflow / {SIDES[peer]}: {ratios} times the audio a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--steps", type=int, default=20, help="timed steps of each side")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        # NeMo's sides have neither Muon nor InterCTC, and a step is to be the same work on all.
        plain = "model=conformer_ctc_small", "model.optim.name=adamw", "trainer.interctc_weight=0"
        overrides = [*plain, *arguments.overrides, f"root={quoted(scratch)}"]
        run = Run(compose_config(overrides))
        facts = CorpusFacts.of(MergeMetrics.of(run.need("merge")).train)
        run.need("tokenizer")
        overrides += shared_by_all_sides(run, WARM_UP_STEPS + arguments.steps)
        results: dict[str, list[Figures]] = {side: [] for side in SIDES}
        for seed in range(arguments.repeats):
            for side, label in SIDES.items():
                report = Path(scratch, "figures.json")
                figures, device = run_side(side, [*overrides, f"seed={seed}"], report)
                note(f"repeat {seed + 1}, {label}: {figures['speed']:,.1f} s of audio a second")
                results[side].append(figures)
    say(
        f"\n{run.config.model.size} on {facts} of speech; {describe_machine()}; {device}. Medians "
        f"and ranges of {arguments.repeats} repeats of {arguments.steps} steps.\n"
    )
    show(results)


if __name__ == "__main__":
    main()
