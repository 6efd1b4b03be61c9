"""One optimiser step: its gradient, the ranks' exchange and the update, as a Lightning module."""

import math
import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from lightning.pytorch import LightningModule

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.data.loader import MicroBatch, StepBatch
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.layers.centring import CentredInput
from asrflow.acoustic.training.layers.norm import RunningNorms
from asrflow.acoustic.training.layers.runner import LayerRunner
from asrflow.acoustic.training.loss import summed_ctc_loss
from asrflow.acoustic.training.memory import is_out_of_gpu_memory, row_does_not_fit
from asrflow.acoustic.training.optimiser import make_optimiser, rate_of_step
from asrflow.base.console import warn
from asrflow.base.errors import first_line
from asrflow.io.rows import SAMPLE_RATE


def seed_everything_from(*numbers: int, device: torch.device) -> None:
    seed = _seed(*numbers)
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class CtcModule(LightningModule):
    """Optimises by hand, since the number of micro-batches differs from step to step.

    The ranks meet once a step, when each has its whole gradient. So they may differ in their
    micro-batches, and one that runs out of memory can start the step again by itself.
    """

    def __init__(
        self,
        model: AcousticModel,
        job: TrainJob,
        rank: Rank,
        norms: RunningNorms,
        runner: LayerRunner,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.job, self.rank, self.runner = model, job, rank, runner
        # As a child module, Lightning moves it.
        self.nemo = model.nemo
        self.optimiser = make_optimiser(model, job.optim, rank.precision)
        self.steps_done = 0
        self.step_loss, self.step_was_finite = math.nan, True
        self.requests: Callable[[], Sequence[float]] = tuple
        """What this rank asks of all ranks, such as to stop. It travels with the gradient."""
        self.summed_requests: Sequence[float] = ()
        self._norms, self._weights = norms, list(self.parameters())
        self._most_samples = math.inf
        self._frozen: list[torch.nn.Module] = []
        mean = job.trainer.feature_mean
        self._centred = None if mean is None else CentredInput(model.encoder, mean)
        self._batch_norms = [m for m in self.modules() if type(m) is torch.nn.BatchNorm1d]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimiser

    def own_statistics(self) -> list[torch.Tensor]:
        """Those of plain batch norm, which each rank gathers from its own micro-batches."""
        return [buffer for layer in self._batch_norms for buffer in layer.buffers()]

    @property
    def current_lr(self) -> float:
        return self.optimiser.param_groups[0]["lr"]

    def freeze(self, whole_encoder: bool) -> None:
        """Otherwise the layers of `trainer.freeze_layers`, with the subsampling below them."""
        encoder, count = self.model.encoder, self.job.trainer.freeze_layers
        lowest = [encoder.pre_encode, *self.model.layers[:count]] if count else []
        wanted = [encoder] if whole_encoder else lowest
        # Validation leaves every layer in training mode.
        if wanted != self._frozen or any(part.training for part in wanted):
            encoder.train().requires_grad_(True)
            for part in wanted:
                part.eval().requires_grad_(False)
            self._frozen = wanted

    def training_step(self, batch: StepBatch, _index: int) -> None:
        job = self.job
        for group in self.optimiser.param_groups:
            group["lr"] = rate_of_step(job, self.steps_done + 1)
        self.freeze(self.steps_done < job.trainer.freeze_encoder_steps)
        if (masks := self.nemo.spec_augmentation) is not None:
            masks.train(self.steps_done >= job.augment.unmasked_steps)
        self._statistics_before = [buffer.clone() for buffer in self.own_statistics()]

        loss = self._gradient_by_any_means(batch)
        requests = torch.tensor(self.requests(), dtype=loss.dtype)
        self._totals = torch.cat([loss[None], requests.to(loss.device, non_blocking=True)])
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        self.rank.sum_in_place([*gradients, *self._norms.sums, self._totals])
        self.optimizers().step()
        self.optimiser.zero_grad()

        if self.step_was_finite:
            self._norms.update(None if job.init_from else self.steps_done)
            if self._centred:
                self._centred.to_raw()
        else:
            self._restore_statistics()
        self.steps_done += 1

    def on_before_optimizer_step(self, _optimizer: torch.optim.Optimizer) -> None:
        """The gradients are now the same on every rank, so all take the same decision."""
        limit = self.job.trainer.gradient_clip_val or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self._weights, limit, foreach=True)
        # The step's one wait for the GPU, but for those of the CTC loss and of fp16's scaler.
        length, self.step_loss, *requests = torch.cat([norm[None], self._totals]).tolist()
        self.step_was_finite, self.summed_requests = math.isfinite(length), requests
        if not self.step_was_finite:
            self.optimiser.zero_grad()
        elif self._centred:
            self._centred.to_centred()

    def _gradient_by_any_means(self, batch: StepBatch) -> torch.Tensor:
        while True:
            parts = [
                part for each in batch.micro_batches for part in each.split(self._most_samples)
            ]
            try:
                return self._gradient(parts, batch.row_weight)
            except Exception as error:
                if is_out_of_gpu_memory(error):
                    self._need_less_memory(parts)
                elif self.runner.is_compiled:
                    warn(f"torch.compile failed ({first_line(error)}). Going on without it.")
                    self.runner.stop_compiling()
                else:
                    raise
            # Out here, the error no longer holds the failed pass's tensors.
            self.optimiser.zero_grad()
            self._restore_statistics()
            torch.cuda.empty_cache()

    def _gradient(self, parts: Sequence[MicroBatch], row_weight: float) -> torch.Tensor:
        """Returns this rank's part of the step's mean loss."""
        job, rank = self.job, self.rank
        # With this, a resumed run draws the same masks as an unbroken one.
        seed_everything_from(job.sampling_seed, self.steps_done, rank.index, device=rank.device)
        self._norms.clear()
        total = torch.zeros((), device=rank.device)
        for part in parts:
            # NeMo draws a streaming model's lookahead from it, and a step is to have one.
            random.seed(_seed(job.sampling_seed, self.steps_done, 0))
            loss = summed_ctc_loss(self.model, part, job.trainer.interctc_weight) * row_weight
            # Lightning's autocast would put into fp16 what the forward pass kept out of it.
            with torch.autocast(rank.device.type, enabled=False):
                self.manual_backward(loss)
            total += loss.detach()
            if row_weight:
                self._norms.add_micro_batch()
        return total

    def _need_less_memory(self, parts: Sequence[MicroBatch]) -> None:
        if divisible := [part.audio.numel() for part in parts if len(part.audio) > 1]:
            self._most_samples = max(divisible) // 2
            remedy = f"micro-batches of at most {self._most_samples / SAMPLE_RATE:.0f} s"
        elif self.job.trainer.recompute_activations == "auto" and not self.runner.recomputes:
            self.runner.recompute_activations()
            remedy = "activations recomputed"
        else:
            raise row_does_not_fit(max(part.audio.numel() for part in parts) / SAMPLE_RATE)
        warn(
            f"rank {self.rank.index} ran out of memory in step {self.steps_done + 1:,}, and takes "
            f"it again with {remedy}."
        )

    def _restore_statistics(self) -> None:
        for buffer, earlier in zip(self.own_statistics(), self._statistics_before, strict=True):
            buffer.copy_(earlier)
