"""Which weights train, their optimiser, and its learning rate as a function of the step."""

import math
from typing import Any

import torch
from torch import nn

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.job import ResolvedOptim, ResolvedTrainer, TrainJob
from asrflow.acoustic.training.muon import Muon
from asrflow.acoustic.training.objective import Objective
from asrflow.acoustic.training.transforms.low_rank import low_rank_weights

# A linear layer over a frozen encoder bears far more than the encoder will.
_LR_OF_A_NEW_HEAD = 5e-3
_SPREAD = 3.0  # of log-mel energies about their mean


def choose_trained_weights(model: AcousticModel, trainer: ResolvedTrainer, steps_done: int) -> None:
    """Nothing else freezes or thaws a weight. A frozen layer runs as at inference."""
    frozen = []
    if steps_done < trainer.freeze_encoder_steps:
        frozen = [model.encoder]
    elif trainer.freeze_layers:
        frozen = [model.encoder.pre_encode, *model.layers[: trainer.freeze_layers]]
    model.encoder.train().requires_grad_(not trainer.lora_rank)
    for weight in low_rank_weights(model.encoder):
        weight.requires_grad_(True)
    for layer in model.encoder.modules():
        if trainer.freeze_batch_norm and isinstance(layer, nn.BatchNorm1d):
            layer.eval()
    for part in frozen:
        part.eval().requires_grad_(False)


def make_optimiser(
    objective: Objective, optim: ResolvedOptim, precision: str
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
        optimiser = Muon(objective.nemo, objective.model.encoder, dtype, **options)
    else:
        optimiser = torch.optim.AdamW(objective.nemo.parameters(), **options)
    # Last, since moments are stored by place, and a run may continue one that had other terms.
    if of_the_terms := list(objective.terms.parameters()):
        optimiser.add_param_group({"params": of_the_terms})
    return optimiser


def restore_optimiser(optimiser: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """Its moments. The options stay this run's."""
    optimiser.load_state_dict(optimiser.state_dict() | {"state": saved["state"]})


def lr_of_step(job: TrainJob, step: int) -> float:
    """The schedule of a parent with no CTC head starts once the new head has been trained."""
    head_steps = job.trainer.freeze_encoder_steps if job.has_new_head else 0
    if step <= head_steps:
        return _LR_OF_A_NEW_HEAD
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


class CentredInput:
    """Around an optimiser's step, where the features are not normalised, as in streaming.

    Log-mel energies lie far from zero, so a small change to a weight of the first convolution moves
    its whole output. The optimiser therefore steps in the weights that the same layer would have if
    the features were centred and scaled, while the model always holds those for the raw features.
    """

    def __init__(self, encoder: nn.Module, mean: float) -> None:
        self._layer, self._mean = encoder.pre_encode.conv[0], mean

    @torch.no_grad()
    def __enter__(self) -> None:
        weight, bias = self._layer.weight, self._layer.bias
        if weight.grad is not None:
            weight.grad.sub_(bias.grad.view(-1, 1, 1, 1), alpha=self._mean).div_(_SPREAD)
        bias.add_(weight.sum((1, 2, 3)), alpha=self._mean)
        weight.mul_(_SPREAD)

    def __exit__(self, *_: object) -> None:
        self.to_raw()

    @torch.no_grad()
    def to_raw(self) -> None:
        weight, bias = self._layer.weight, self._layer.bias
        weight.div_(_SPREAD)
        bias.sub_(weight.sum((1, 2, 3)), alpha=self._mean)
