"""The sides of `benchmarks.training` with Conformer-Large, on one GPU."""

import json
import math
import statistics
from contextlib import suppress

import torch

from asrflow.acoustic.gpus import triton_obstacle
from asrflow.base.files import read_json_lines
from asrflow.config.compose import compose_config
from asrflow.pipeline.run import Run
from benchmarks.gpu_check.corpora import read_speech_corpus, root_for
from benchmarks.gpu_check.runner import DoesNotApply, Failure, Finding, Setting
from benchmarks.gpu_check.training import TOY_MODEL
from benchmarks.training import shared_by_all_sides
from benchmarks.training_sides import Meter, train_side

# To warm up and to be timed. The first meet most lengths, for each of which cuDNN makes plans.
_STEPS, _FEW_STEPS = (25, 40), (1, 2)
# Dropout draws other numbers in compiled code.
_MOST_DIFFERENCE = 0.1
_LOSSES_COMPARED = 3


class _Measured(Exception):
    """Saving and validating a model of this size would take as long as its steps."""


class _StoppingMeter(Meter):
    def end_step(self, precision: str) -> None:
        super().end_step(precision)
        if self.is_done:
            raise _Measured


def stock(setting: Setting) -> Finding:
    return _finding(_measure(setting, "stock"))


def lhotse(setting: Setting) -> Finding:
    return _finding(_measure(setting, "tuned"))


def eager(setting: Setting) -> Finding:
    meter = _measure(setting, "asrflow", "trainer.compile=false")
    (setting.scratch / "losses.json").write_text(json.dumps(meter.losses))
    return _finding(meter)


def compiled(setting: Setting) -> Finding:
    if obstacle := triton_obstacle():
        raise DoesNotApply(obstacle)
    meter = _measure(setting, "asrflow", "trainer.compile=true")
    if not meter.graphs:
        raise Failure("training went on without torch.compile; the log says why")
    if (path := setting.scratch / "losses.json").exists():
        both = meter.losses, json.loads(path.read_text())
        found, expected = (statistics.mean(losses[:_LOSSES_COMPARED]) for losses in both)
        if not math.isclose(found, expected, rel_tol=_MOST_DIFFERENCE):
            raise Failure(f"the first losses are {found:.0f}, and {expected:.0f} without compiling")
    found = _finding(meter)
    is_mixed = meter.graphs >= torch._dynamo.config.recompile_limit
    others = "; further lengths ran uncompiled" * is_mixed
    return Finding(f"{found.text}, with {meter.graphs} graphs{others}", found.figures)


def ranks(setting: Setting) -> Finding:
    """Whole runs, each GPU with the same share of a step. Their first steps are left out."""
    if (gpus := torch.cuda.device_count()) < 2:
        raise DoesNotApply("there is one GPU")
    warm_up, timed = _FEW_STEPS if setting.is_small else _STEPS
    model = TOY_MODEL if setting.is_small else ["model=conformer_ctc_large"]
    share, speeds = 12 if setting.is_small else 250, []
    for devices in (1, gpus):
        overrides = [root_for(setting, "speed"), *read_speech_corpus(setting), *model]
        overrides += [f"trainer.devices={devices}", f"batch.seconds={share * devices}"]
        overrides += [f"trainer.max_steps={warm_up + timed}", "trainer.log_every_n_steps=1"]
        trained = Run(compose_config(overrides)).need("train")
        logged = [
            each for each in read_json_lines(trained.path / "history.jsonl") if "loss" in each
        ]
        a_step = trained.metrics["audio_seconds"] / trained.metrics["steps"]
        speeds.append(timed * a_step / (logged[-1]["seconds"] - logged[warm_up - 1]["seconds"]))
    one, every = speeds
    return Finding(
        f"{every:,.0f} s of audio a second, {every / one:.2f} times one GPU's {one:,.0f}"
    )


def _measure(setting: Setting, side: str, *more: str) -> _StoppingMeter:
    warm_up, timed = _FEW_STEPS if setting.is_small else _STEPS
    model = TOY_MODEL if setting.is_small else ["model=conformer_ctc_large"]
    overrides = [root_for(setting, "speed"), *read_speech_corpus(setting), *model, *more]
    overrides += shared_by_all_sides(Run(compose_config(overrides)), warm_up + timed)
    meter = _StoppingMeter(warm_up, warm_up + timed)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with suppress(_Measured):
        train_side(side, Run(compose_config(overrides)), meter)
    if not all(map(math.isfinite, meter.losses)):
        raise Failure("the loss is not finite")
    return meter


def _finding(meter: _StoppingMeter) -> Finding:
    figures = meter.figures() | {"precision": meter.precision}
    return Finding(f"{figures['speed']:,.0f} s of audio a second", figures)
