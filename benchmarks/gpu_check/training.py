"""The paths of training. Most must give the losses of one plain run of six steps."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any
from unittest.mock import patch

import psutil
import torch

from asrflow.acoustic.training import step
from asrflow.api import Workspace
from asrflow.base.files import read_json_lines
from asrflow.base.signals import Interrupted
from asrflow.config.compose import compose_config
from asrflow.config.overrides import quoted
from asrflow.pipeline.run import Run
from asrflow.store.artifact import Artifact
from benchmarks.gpu_check.corpora import TRAINED_MODEL, root_for, short_corpus
from benchmarks.gpu_check.runner import DoesNotApply, Failure, Finding, Setting, passed_if

TOY_MODEL = (
    "model=conformer_ctc_tiny",
    "model.encoder.n_layers=1",
    "model.encoder.d_model=32",
    "model.encoder.subsampling_conv_channels=8",
)
_WITH_NO_CHANCE = (
    "model.encoder.dropout=0",
    "model.preprocessor.dither=0",
    "model.spec_augment.freq_masks=0",
    "model.spec_augment.time_masks=0",
    "trainer.precision=32",
)
# A GPU multiplies in TF32, and adds in no fixed order.
_MOST_DIFFERENCE = 0.02
_MOST_DEMO_WER = 0.05
_LEAST_FALL = 0.2


def demo(setting: Setting) -> Finding:
    if setting.is_small:
        return _loss_falls(_train(setting, "demo"))
    metrics = Run(compose_config([root_for(setting, "demo")])).need("train").metrics
    found = f"dev WER {metrics['val_wer']:.1%} after {metrics['steps']} steps"
    is_learnt = metrics["val_wer"] <= _MOST_DEMO_WER and metrics["accelerator"] == "cuda"
    return passed_if(is_learnt, f"{found} on {metrics['accelerator']}, {metrics['precision']}")


def doctor(setting: Setting) -> Finding:
    checks = Workspace(setting.scratch).doctor()["checks"]
    print(*checks, sep="\n")
    named = [f"{each['name']}: {each['found']}" for each in checks if each["status"] != "ok"]
    is_fit = all(each["status"] != "failed" for each in checks)
    return passed_if(is_fit, "; ".join(named) or f"all {len(checks)} checks are in order")


def fp32(setting: Setting) -> Finding:
    on_cpu = _train(setting, "cpu", *_WITH_NO_CHANCE, "trainer.accelerator=cpu")
    return _same_losses(setting, on_cpu)


def fp16(setting: Setting) -> Finding:
    # The first steps are skipped, until the loss scale has come down.
    half = ("trainer.precision=16", "model.optim.name=adamw", "trainer.max_steps=20")
    return _loss_falls(_train(setting, "fp16", *half))


def resume(setting: Setting) -> Finding:
    def stop_in_step_3(steps_done: int) -> None:
        if steps_done == 2:
            os.kill(os.getpid(), signal.SIGTERM)

    with _before_each_step(stop_in_step_3), suppress(Interrupted):
        _train(setting, "resume", *_WITH_NO_CHANCE)
    resumed = _train(setting, "resume", *_WITH_NO_CHANCE)
    if (start := resumed.metrics["resumed_from_step"]) != 3:
        raise Failure(f"resumed from step {start}, not 3")
    return _same_losses(setting, resumed)


def memory(setting: Setting) -> Finding:
    def leave_half_for_step_3(steps_done: int) -> None:
        fraction = 1.0
        if steps_done == 0:
            torch.cuda.reset_peak_memory_stats()
        elif steps_done == 2:
            torch.cuda.empty_cache()
            needed = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
            total = torch.cuda.get_device_properties(0).total_memory
            fraction = (torch.cuda.memory_reserved() + needed / 2) / total
        torch.cuda.set_per_process_memory_fraction(fraction)

    noting = patch.object(step, "warn", wraps=step.warn)
    with _before_each_step(leave_half_for_step_3), noting as warn:
        split = _train(setting, "memory", *_WITH_NO_CHANCE)
    if not warn.called:
        raise Failure("the step fitted into half its memory, so nothing was shown")
    return _same_losses(setting, split)


def recompute(setting: Setting) -> Finding:
    asked = "trainer.recompute_activations=true"
    return _same_losses(setting, _train(setting, "recompute", *_WITH_NO_CHANCE, asked))


def ranks(setting: Setting) -> Finding:
    if (gpus := torch.cuda.device_count()) < 2:
        raise DoesNotApply("there is one GPU")
    shared = _train(
        setting, "ranks", *_WITH_NO_CHANCE, f"trainer.devices={gpus}", "batch.workers=1"
    )
    return Finding(f"{shared.metrics['devices']} GPUs: {_same_losses(setting, shared).text}")


def signal_to_ranks(setting: Setting) -> Finding:
    if (gpus := torch.cuda.device_count()) < 2:
        raise DoesNotApply("there is one GPU")
    settings = (*_WITH_NO_CHANCE, f"trainer.devices={gpus}", "batch.workers=1")
    has_ended, runs = threading.Event(), setting.scratch / "signal" / "runs"

    def signal_every_process() -> None:
        """As Slurm does, once the first step is logged."""
        while not has_ended.wait(0.005):
            if any(history.stat().st_size for history in runs.glob("*/history.jsonl")):
                for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        process.terminate()
                return

    threading.Thread(target=signal_every_process, daemon=True).start()
    try:
        _train(setting, "signal", *settings)
    except Interrupted:
        resumed = _train(setting, "signal", *settings)
    else:
        raise Failure("the ranks finished before the signal reached them")
    finally:
        has_ended.set()
    if not (start := resumed.metrics["resumed_from_step"]):
        raise Failure("no checkpoint was saved")
    return Finding(f"resumed from step {start}: {_same_losses(setting, resumed).text}")


def low_rank(setting: Setting) -> Finding:
    return fine_tuning(setting, "trainer.lora_rank=4", "trainer.precision=bf16")


def transducer(setting: Setting) -> Finding:
    trained = _train(setting, "transducer", "model.head=transducer", "trainer.max_steps=20")
    search = ("decoding=beam_lm", "decoding.lm_weight=0.5", "decoding.insertion_bonus=0")
    Workspace(setting.scratch / "transducer").evaluate(*search, "decoding.max_seconds=5")
    return _loss_falls(trained)


def fine_tuning(setting: Setting, *more: str) -> Finding:
    parent = quoted(str(TRAINED_MODEL))
    overrides = [
        *_short_run(setting, "fine-tuning"),
        *more,
        "trainer.compare_with_start=false",
        f"init_from={parent}",
        f"tokenizer.dir={parent}",
        "trainer.freeze_encoder_steps=2",
        "model.optim.lr=1e-5",
    ]
    wer = Run(compose_config(overrides)).need("train").metrics["val_wer"]
    return passed_if(wer <= _MOST_DEMO_WER, f"dev WER {wer:.1%} after six steps")


def streaming(setting: Setting) -> Finding:
    trained = _train(setting, "streaming", "experiment=streaming")
    Workspace(setting.scratch / "streaming").evaluate(
        "decoding.streaming=true", "decoding.max_seconds=5"
    )
    return _loss_falls(trained)


def _short_run(setting: Setting, name: str) -> list[str]:
    return [
        root_for(setting, name),
        *short_corpus(setting),
        f"batch.seconds={12 if setting.is_small else 120}",
        "batch.buckets=2",
        "batch.workers=0",
        "model.optim.sched.warmup_steps=2",
        "trainer.accelerator=gpu",
        "trainer.devices=1",
        "trainer.max_steps=6",
        "trainer.val_check_interval=100",
        "trainer.log_every_n_steps=1",
    ]


def _train(setting: Setting, name: str, *overrides: str) -> Artifact:
    """In a workspace of this name, since most of these runs have one key."""
    model = TOY_MODEL if setting.is_small else TOY_MODEL[:1]
    return Run(compose_config([*_short_run(setting, name), *model, *overrides])).need("train")


def _before_each_step(action: Callable[[int], None]) -> AbstractContextManager[object]:
    take_step = step.Learner.step

    def watched_step(learner: step.Learner, *arguments: Any) -> step.StepResult:
        action(learner.steps_done)
        return take_step(learner, *arguments)

    return patch.object(step.Learner, "step", watched_step)


def _losses(trained: Artifact) -> list[float]:
    records = read_json_lines(trained.path / "history.jsonl")
    return [record["loss"] for record in records if "loss" in record]


def _loss_falls(trained: Artifact) -> Finding:
    first, *_, last = _losses(trained)
    found = f"the loss goes from {first:.0f} to {last:.0f} in {trained.metrics['precision']}"
    return passed_if(last < (1 - _LEAST_FALL) * first, found)


def _same_losses(setting: Setting, trained: Artifact) -> Finding:
    plain = _train(setting, "plain", *_WITH_NO_CHANCE)
    pairs = zip(_losses(trained), _losses(plain), strict=True)
    most = max(abs(found / expected - 1) for found, expected in pairs)
    return passed_if(most <= _MOST_DIFFERENCE, f"six losses agree to {most:.1e} of their size")
