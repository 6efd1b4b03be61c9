"""One side of `benchmarks.training`, in a process of its own. One meter times all three."""

import json
import resource
import statistics
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.plugins.environments import LightningEnvironment
from omegaconf import OmegaConf

from asrflow.acoustic.heads import ctc
from asrflow.acoustic.training.data.loader import StepBatch
from asrflow.acoustic.training.distributed.rank import fastest_precision
from asrflow.acoustic.training.job import ResolvedOptim
from asrflow.acoustic.training.optimiser import in_nemo_terms
from asrflow.acoustic.training.step import Learner, StepResult
from asrflow.base.parallel import usable_cores
from asrflow.config.auto import resolve_training
from asrflow.config.compose import compose_config
from asrflow.config.recipe import CorpusFacts
from asrflow.corpus.metrics import MergeMetrics
from asrflow.io.rows import SAMPLE_RATE, merged_manifest
from asrflow.pipeline.run import Run
from benchmarks.training import STOCK_BATCH_SIZE, WARM_UP_STEPS

_CALIBRATION_ROUNDS = 8


class Meter(Callback):
    """Counts from the end of the warm-up steps to the end of the last step."""

    def __init__(self, warm_up: int, steps: int) -> None:
        self.warm_up, self.steps = warm_up, steps
        self.ends: list[float] = []
        self.waited = self.real_samples = self.padded_samples = 0.0
        self.device, self.precision = torch.device("cpu"), ""
        # Of asrflow's side alone.
        self.losses: list[float] = []
        self.graphs = 0

    @property
    def is_done(self) -> bool:
        return len(self.ends) == self.steps

    def on_train_batch_start(self, _trainer: Any, module: Any, batch: Any, _index: int) -> None:
        self.start_step(module.device, [batch])

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self.end_step(trainer.precision)

    def start_step(self, device: torch.device, micro_batches: list[Any]) -> None:
        self.device = device
        if len(self.ends) >= self.warm_up:
            self.waited += time.perf_counter() - self.ends[-1]
            for audio, lengths, *_ in micro_batches:
                # It stays a tensor, as reading it would have the host wait for a GPU.
                self.real_samples += lengths.sum().double()
                self.padded_samples += audio.numel()

    def end_step(self, precision: str) -> None:
        if self.device.type == "cuda" and len(self.ends) + 1 in (self.warm_up, self.steps):
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())
        self.precision = precision

    def figures(self) -> dict[str, Any]:
        seconds, samples = self.ends[-1] - self.ends[self.warm_up - 1], float(self.real_samples)
        audio = samples / SAMPLE_RATE
        on_gpu = self.device.type == "cuda"
        return {
            "speed": audio / seconds,
            "seconds_a_step": audio / (len(self.ends) - self.warm_up),
            "padding": 1 - samples / self.padded_samples,
            "data_wait": self.waited / seconds,
            "main_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
            "gpu_mb": torch.cuda.max_memory_allocated() / 1e6 if on_gpu else 0,
            "device": torch.cuda.get_device_name() if on_gpu else "no GPU",
        }


def train_asrflow(run: Run, meter: Meter) -> None:
    step = Learner.step

    def timed_step(learner: Learner, batch: StepBatch, vote: Any) -> StepResult:
        meter.start_step(learner.rank.device, batch.micro_batches)
        result = step(learner, batch, vote)
        meter.losses.append(result.loss)
        meter.graphs = learner.runner.graphs
        meter.end_step(learner.rank.precision)
        return result

    with patch.object(Learner, "step", timed_step):
        run.need("train")


def limit_for(real_seconds: float, meter: Meter, model: Any, loader: dict[str, Any]) -> float:
    """The `batch_duration` that gives this much audio: it counts padding, and is not reached."""
    misses, limit = {}, real_seconds
    for _ in range(_CALIBRATION_ROUNDS):
        settings = loader | {"batch_duration": limit, "concurrent_bucketing": False}
        model.setup_training_data(OmegaConf.create(settings))
        # Over the timed steps alone, since an epoch's last batches are smaller.
        batches = islice(cycle(model.train_dataloader().sampler), meter.warm_up, meter.steps)
        mean = statistics.mean(sum(cut.duration for cut in batch) for batch in batches)
        misses[limit] = abs(mean - real_seconds)
        limit *= real_seconds / mean
    return min(misses, key=misses.__getitem__)


def train_nemo(run: Run, meter: Meter, tuned: bool, fitted_schedule: bool = False) -> None:
    """NeMo's own loader, step and optimiser, set as in NVIDIA's Conformer-CTC config.

    With `fitted_schedule`, the rate, the warm-up, the decay and the clipping are those of the run.
    """
    merge = run.need("merge")
    facts = CorpusFacts.of(MergeMetrics.of(merge).train)
    resolved = resolve_training(run.config, facts)
    config = resolved.config
    on_gpu = config.trainer.accelerator != "cpu" and torch.cuda.is_available()
    precision = config.trainer.precision
    if precision == "auto":
        device = torch.device("cuda" if on_gpu else "cpu")
        precision = fastest_precision(device, config.model.encoder.d_model)
    loader = {
        "manifest_filepath": str(merged_manifest(merge.path, "train")),
        "sample_rate": SAMPLE_RATE,
        "batch_size": STOCK_BATCH_SIZE,
        "shuffle": True,
        "num_workers": 8,
        "pin_memory": True,
    }
    if tuned:
        # With more, a bucket of a small corpus could not fill its batches.
        most_buckets = max(2, facts.rows // STOCK_BATCH_SIZE // 2)
        loader |= {
            "use_lhotse": True,
            "use_bucketing": True,
            "num_buckets": min(config.batch.buckets, most_buckets),
            "batch_size": None,
            "num_workers": min(8, max(1, usable_cores() - 1)),
            "seed": config.seed,
            "shard_seed": config.seed,
        }
    schedule = {"name": "NoamAnnealing", "d_model": config.model.encoder.d_model}
    optim = {"name": "adamw", "lr": 2.0, "betas": [0.9, 0.98], "weight_decay": 1e-3}
    optim["sched"] = schedule | {"warmup_steps": 10_000, "min_lr": 1e-6}
    if fitted_schedule:
        fitted = in_nemo_terms(ResolvedOptim.of(config.model.optim), schedule["d_model"])
        optim |= {"lr": fitted["lr"], "sched": fitted["sched"]}
    seed_everything(config.seed)
    trainer = Trainer(
        accelerator="gpu" if on_gpu else "cpu",
        devices=1,
        precision=precision if tuned else "32-true",
        plugins=[LightningEnvironment()],  # one process, whatever Slurm's variables say
        max_steps=config.trainer.max_steps,
        gradient_clip_val=config.trainer.gradient_clip_val if fitted_schedule else None,
        log_every_n_steps=10,
        limit_val_batches=0,
        callbacks=[meter],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        use_distributed_sampler=False,
    )
    model = ctc.build(resolved.network | {"optim": optim}, run.need("tokenizer").path).nemo
    model.set_trainer(trainer)
    if tuned:
        loader["batch_duration"] = limit_for(float(config.batch.seconds), meter, model, loader)
    model.setup_training_data(OmegaConf.create(loader))
    trainer.fit(model)


def train_side(side: str, run: Run, meter: Meter) -> None:
    if side == "asrflow":
        train_asrflow(run, meter)
    else:
        train_nemo(run, meter, tuned=side == "tuned")


def main() -> None:
    side, report, *overrides = sys.argv[1:]
    run = Run(compose_config(overrides))
    train_side(side, run, meter := Meter(WARM_UP_STEPS, int(run.config.trainer.max_steps)))
    Path(report).write_text(json.dumps(meter.figures()))


if __name__ == "__main__":
    main()
