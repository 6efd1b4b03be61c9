"""The optimiser, and its learning rate as a function of the step."""

import math
from typing import Any

import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.job import ResolvedOptim, TrainJob
from asrflow.acoustic.training.muon import Muon

# A linear layer over a frozen encoder bears far more than the encoder will.
_RATE_OF_A_NEW_HEAD = 5e-3


def make_optimiser(
    model: AcousticModel, optim: ResolvedOptim, precision: str
) -> torch.optim.Optimizer:
    options = {
        "lr": optim.lr,
        "betas": optim.betas,
        "weight_decay": optim.weight_decay,
        # A fused step undoes the loss scaling itself, which is too late for clipping.
        "fused": precision != "16-mixed",
        "foreach": precision == "16-mixed",
    }
    if optim.name == "muon":
        dtype = torch.bfloat16 if precision == "bf16-mixed" else torch.float32
        return Muon(model.nemo, model.encoder, dtype, **options)
    return torch.optim.AdamW(model.nemo.parameters(), **options)


def restore_optimiser(optimiser: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """Its moments. The options stay this run's."""
    optimiser.load_state_dict(optimiser.state_dict() | {"state": saved["state"]})


def rate_of_step(job: TrainJob, step: int) -> float:
    """The schedule of a parent with no CTC head starts once the new head has been trained."""
    head_steps = job.trainer.freeze_encoder_steps if job.has_new_head else 0
    if step <= head_steps:
        return _RATE_OF_A_NEW_HEAD
    return learning_rate(job.optim, step - head_steps, job.max_steps - head_steps)


def learning_rate(optim: ResolvedOptim, step: int, max_steps: int) -> float:
    """The rate of a step counted from 1. It reaches `optim.lr` at the end of the warm-up."""
    peak, warmup = optim.lr, optim.sched.warmup_steps
    if step <= warmup:
        return peak * step / warmup
    floor = min(optim.sched.min_lr, peak)
    if optim.sched.name == "NoamAnnealing":
        return max(floor, peak * math.sqrt(max(warmup, 1) / step))
    done = (step - warmup - 1) / (max_steps - warmup)
    return floor + (peak - floor) * (1 + math.cos(math.pi * done)) / 2


def in_nemo_terms(optim: ResolvedOptim, d_model: int) -> dict[str, Any]:
    """The `optim` section with which NeMo's scripts would take the same rates. They lack Muon."""
    section: dict[str, Any] = optim.keyed() | {"name": "adamw"}
    if optim.sched.name == "NoamAnnealing":
        # There `lr` is a scale, not the peak.
        section["lr"] = optim.lr * math.sqrt(d_model * max(1, optim.sched.warmup_steps))
        section["sched"]["d_model"] = d_model
    return section
