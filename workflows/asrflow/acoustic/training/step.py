"""One optimiser step, as a Lightning module around NeMo's model."""

import random
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule

from asrflow.acoustic.training.data.loader import StepBatch
from asrflow.acoustic.training.distributed.rank import Placement
from asrflow.acoustic.training.job import ResolvedOptim, TrainJob
from asrflow.acoustic.training.loss import summed_ctc_loss
from asrflow.acoustic.training.muon import Muon
from asrflow.acoustic.training.optimiser import learning_rate


def seed_everything_from(*numbers: int, device: torch.device) -> None:
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _make_optimiser(model: Any, optim: ResolvedOptim, precision: str) -> torch.optim.Optimizer:
    options = {
        "lr": optim.lr,
        "betas": optim.betas,
        "weight_decay": optim.weight_decay,
        # A fused step undoes the loss scaling itself, which is too late for clipping.
        "fused": precision != "16-mixed",
    }
    if optim.name == "muon":
        return Muon(model, **options)
    return torch.optim.AdamW(model.parameters(), **options)


class CtcModule(LightningModule):
    """Optimises by hand, since the passes of a step differ in number from step to step."""

    def __init__(self, model: Any, job: TrainJob, placement: Placement) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.job, self.placement = model, job, placement
        self.steps_done = 0
        self.step_was_finite = True
        self.optimiser = _make_optimiser(model, job.optim, placement.precision)
        self._weights = list(model.parameters())
        self._norm_layers = [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm1d)]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimiser

    def running_statistics(self) -> list[torch.Tensor]:
        return [buffer for layer in self._norm_layers for buffer in layer.buffers()]

    @property
    def rate(self) -> float:
        return self.optimiser.param_groups[0]["lr"]

    @property
    def _encoder_is_frozen(self) -> bool:
        return self.steps_done < self.job.trainer.freeze_encoder_steps

    def training_step(self, batch: StepBatch, _index: int) -> torch.Tensor:
        """This rank's part of the step's mean loss."""
        job, placement = self.job, self.placement
        # With this, a resumed run draws the same masks as an unbroken one.
        seed_everything_from(job.seed, self.steps_done, placement.rank, device=placement.device)
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(job.optim, self.steps_done + 1, job.max_steps)
        if self.model.encoder.training == self._encoder_is_frozen:
            self.model.encoder.train(not self._encoder_is_frozen)
        statistics = self.running_statistics()
        before = [buffer.clone() for buffer in statistics]

        total = torch.zeros((), device=placement.device)
        for one_pass in batch.passes:
            is_last = one_pass is batch.passes[-1]
            with nullcontext() if is_last else self._without_gradient_exchange():
                loss = (
                    summed_ctc_loss(self.model, one_pass, job.trainer.interctc_weight)
                    * batch.row_weight
                )
                # DDP takes the mean over ranks, and the sum is wanted.
                self.manual_backward(loss * placement.world_size)
            total += loss.detach()
        self.optimizers().step()
        self.optimiser.zero_grad()

        if not self.step_was_finite:
            for buffer, earlier in zip(statistics, before, strict=True):
                buffer.copy_(earlier)
        self.steps_done += 1
        return total

    def _without_gradient_exchange(self) -> Any:
        return getattr(self.trainer.strategy, "block_backward_sync", nullcontext)()

    def on_before_optimizer_step(self, _optimizer: torch.optim.Optimizer) -> None:
        """The gradients are now the same on every rank, so all take the same decision."""
        if self._encoder_is_frozen:
            self.model.encoder.zero_grad()
        limit = self.job.trainer.gradient_clip_val or float("inf")
        norm = torch.nn.utils.clip_grad_norm_(self._weights, limit, foreach=True)
        self.step_was_finite = bool(norm.isfinite())
        if not self.step_was_finite:
            self.optimiser.zero_grad()
