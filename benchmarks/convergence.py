"""CPU time to a dev error rate: asrflow beside stock NeMo, set up for a short run.

    python -m benchmarks.convergence corpus.train=... corpus.dev=... [KEY=VALUE ...]

The sides share the network, the tokenizer, the audio in a step, the steps, the learning rate,
the precision and the step at which masks start. NeMo has its Lhotse buckets, AdamW and plain CTC.
asrflow's side is a run in the workspace, and is reused. Validation is not timed.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asrflow.acoustic.decoding.ctc import CtcRecogniser
from asrflow.acoustic.model.model import AcousticModel
from asrflow.base.console import format_rate, note, say, say_table
from asrflow.base.files import read_json_lines
from asrflow.config.auto import resolve_training
from asrflow.config.compose import compose_config
from asrflow.config.overrides import quoted
from asrflow.config.recipe import CorpusFacts
from asrflow.config.schema import Config
from asrflow.corpus.metrics import MergeMetrics
from asrflow.io.rows import Row, merged_manifest, read_rows
from asrflow.pipeline.run import Run
from asrflow.scoring.errors import count_errors
from benchmarks.measure import describe_machine
from benchmarks.training import WARM_UP_STEPS
from benchmarks.training_sides import Meter, train_nemo

Point = dict[str, float]
_RATES = {"val_wer": "dev WER", "val_cer": "dev CER"}


class StockCurve(Meter):
    """Validates NeMo's side at the steps of asrflow's, and with the same scorer."""

    def __init__(self, config: Config, dev: Sequence[Row]) -> None:
        super().__init__(WARM_UP_STEPS, int(config.trainer.max_steps))
        self.points: list[Point] = []
        self._config, self._dev = config, dev
        self._cpu_seconds = self._cpu_before = 0.0

    def on_train_batch_start(self, trainer: Any, module: Any, *_: Any) -> None:
        if not trainer.global_step:
            self._masks, self._cpu_before = module.spec_augmentation, time.process_time()
        is_masked = trainer.global_step >= self._config.augment.unmasked_steps
        module.spec_augmentation = self._masks if is_masked else None

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        self._cpu_seconds += time.process_time() - self._cpu_before
        step = trainer.global_step
        if step % self._config.trainer.val_check_interval == 0 or step == self.steps:
            decoder = CtcRecogniser(AcousticModel(module.eval()))
            [texts] = decoder.transcribe_rows(self._dev, lambda _seconds: None)
            module.train()
            counts = count_errors([row.text for row in self._dev], texts)
            rates = {"val_wer": counts.wer, "val_cer": counts.cer}
            self.points.append({"step": step, "cpu_seconds": self._cpu_seconds} | rates)
            note(f"NeMo: {', '.join(_cells(self.points[-1]))}")
        self._cpu_before = time.process_time()


def _cells(point: Point) -> list[str]:
    rates = (format_rate(point[rate]) for rate in _RATES)
    return [f"{point['step']:,}", f"{point['cpu_seconds']:,.0f}", *rates]


def show(ours: list[Point], stock: list[Point]) -> None:
    say_table(
        ("side", "step", "CPU seconds", *_RATES.values()),
        [
            (side, *_cells(point))
            for side, points in (("NeMo", stock), ("asrflow", ours))
            for point in points
        ],
    )
    for rate, label in _RATES.items():
        best = min(stock, key=lambda point: point[rate])
        reached = next((point for point in ours if point[rate] <= best[rate]), None)
        share = reached and f"in {reached['cpu_seconds'] / best['cpu_seconds']:.2f} of its time"
        say(f"asrflow has NeMo's best {label}, {format_rate(best[rate])}: {share or 'never'}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    root = f"root={quoted(str(Path(__file__).with_name('workspace')))}"
    run = Run(compose_config(["model=conformer_ctc_small", root, *parser.parse_args().overrides]))
    history = read_json_lines(run.need("train").path / "history.jsonl")
    merge = run.need("merge")
    config = resolve_training(run.config, CorpusFacts.of(MergeMetrics.of(merge).train)).config
    stock = StockCurve(config, list(read_rows(merged_manifest(merge.path, "dev"))))
    train_nemo(run, stock, tuned=True, fitted_schedule=True)
    say(f"\n{config.model.size}; {describe_machine()}.\n")
    show([point for point in history if "val_wer" in point], stock.points)


if __name__ == "__main__":
    main()
