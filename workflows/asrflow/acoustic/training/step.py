"""One optimiser step: the loss, its gradient, the ranks' exchange and the update."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.data.loader import MicroBatch, StepBatch
from asrflow.acoustic.training.distributed.fabric import fabric_of
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.acoustic.training.frozen import FrozenWeights
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.memory import is_out_of_gpu_memory, made_up_batch, row_does_not_fit
from asrflow.acoustic.training.objective import Objective
from asrflow.acoustic.training.optimiser import (
    CentredInput,
    choose_trained_weights,
    lr_of_step,
    make_optimiser,
)
from asrflow.acoustic.training.transforms import Transforms
from asrflow.acoustic.training.validation import Validation, Validator
from asrflow.base.console import warn
from asrflow.base.errors import first_line
from asrflow.base.memory import release_memory
from asrflow.io.rows import SAMPLE_RATE


def seed_everything_from(*numbers: int, device: torch.device) -> None:
    seed = _seed(*numbers)
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class StepResult(NamedTuple):
    """The same on every rank."""

    loss: float
    lr: float
    was_skipped: bool
    """Since the gradient was not finite."""
    votes: list[float]


class Learner:
    """A model with its objective and its optimiser, on one rank.

    DDP exchanges the gradients during a step's last backward pass, so the ranks may differ in
    their numbers of micro-batches.
    """

    def __init__(
        self, model: AcousticModel, job: TrainJob, rank: Rank, transforms: Transforms
    ) -> None:
        self.model, self.job, self.rank = model, job, rank
        self.norms, self.runner = transforms
        self.first_step = self.steps_done = 0
        # The most that will train, which is what the memory probe must try.
        choose_trained_weights(model, job.trainer, job.trainer.freeze_encoder_steps)
        self.frozen = FrozenWeights(model, job, rank.precision)
        self.fabric = fabric_of(rank)
        objective = self.fabric.to_device(Objective.of(job, model))
        optimiser = make_optimiser(objective, job.optim, rank.precision)
        self.objective, self.optimiser = self.fabric.setup(objective, optimiser)
        self._weights = list(objective.parameters())
        self._awaited: set[torch.Tensor] = set()
        """The weights whose gradients the exchange still lacks."""
        for weight in self._weights:
            if weight.requires_grad and rank.world_size > 1:
                weight.register_post_accumulate_grad_hook(self._awaited.discard)
        self.trained_count = sum(w.numel() for w in self._weights if w.requires_grad)
        self._most_samples = math.inf
        mean = job.trainer.feature_mean
        self._centred = None if mean is None else CentredInput(model.encoder, mean)

    def step(self, batch: StepBatch, vote: Callable[[], Sequence[float]]) -> StepResult:
        """`vote` is asked once the gradient is there. Its numbers are summed over the ranks too."""
        job, optimiser, step = self.job, self.optimiser, self.steps_done
        if step in (self.first_step, job.trainer.freeze_encoder_steps):
            choose_trained_weights(self.model, job.trainer, step)
            self._exchange_what_trains()
        if (masks := self.model.nemo.spec_augmentation) is not None:
            masks.train(step >= job.augment.unmasked_steps)
        lr = lr_of_step(job, step + 1)
        for group in optimiser.param_groups:
            group["lr"] = lr

        failures = 1.0
        while failures:
            loss, has_failed = self._gradient_by_any_means(batch)
            counts = self.fabric.to_device(torch.tensor([has_failed, *vote()]).float())
            self.rank.sum_in_place([*self.norms.sums, totals := torch.cat([loss[None], counts])])
            self.fabric.strategy.precision.unscale_gradients(optimiser.optimizer)
            limit = job.trainer.gradient_clip_val or math.inf
            norm = torch.nn.utils.clip_grad_norm_(self._weights, limit, foreach=True)
            # The step's one wait for the GPU, but for those of the CTC loss and of fp16's scaler.
            length, mean_loss, failures, *votes = torch.cat([norm[None], totals]).tolist()

            if (is_finite := math.isfinite(length)) and not failures:
                with self._centred or nullcontext():
                    optimiser.step()
                self.norms.update(None if job.init_from else step)
            else:
                # With no gradient it moves no weight, but fp16's loss scale comes down.
                optimiser.zero_grad()
                optimiser.step()
            optimiser.zero_grad()
        self.steps_done += 1
        return StepResult(mean_loss, lr, not is_finite, votes)

    def validate(self, validator: Validator) -> Validation:
        """In float32, but for an encoder whose frozen weights are held in bf16."""
        encoder, encode = self.model.encoder, self.model.encoder.forward

        def in_bf16(**inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            with self.fabric.autocast():
                encoded, *others = encode(**inputs)
            return encoded.float(), *others

        rounding = mock.patch.object(encoder, "forward", in_bf16)
        with rounding if self.frozen.rounded else nullcontext():
            result = validator.validate(self.model)
        # It has left every layer in training mode.
        choose_trained_weights(self.model, self.job.trainer, self.steps_done)
        return result

    def add_gradient(
        self, batch: MicroBatch, row_weight: float = 1, is_last: bool = False
    ) -> torch.Tensor:
        """The forward and backward pass of a micro-batch. Returns its weighted loss."""
        with self.fabric.no_backward_sync(self.objective, not is_last):
            loss: torch.Tensor = sum(self.objective(batch).values()) * row_weight
            if is_last and self.rank.world_size > 1:
                self._awaited.update(weight for weight in self._weights if weight.requires_grad)
            # DDP takes the mean over the ranks, and the rows are weighted already.
            self.fabric.backward(loss * self.rank.world_size)
        return loss.detach()

    def end_exchange(self) -> None:
        """DDP holds on to the weights, and to buckets as large as their gradients."""
        if self.rank.world_size > 1:
            self.objective = self.objective.module
            release_memory()

    def _exchange_what_trains(self) -> None:
        if self.rank.world_size == 1:
            return
        self.end_exchange()
        self.objective = self.fabric.setup_module(self.objective, move_to_device=False)
        # DDP lays its buckets out anew after one pass. A resumed run must sum in the same order.
        self.add_gradient(made_up_batch(1, 1, self.rank.device), 0, is_last=True)
        self.optimiser.zero_grad()

    def _gradient(self, parts: Sequence[MicroBatch], row_weight: float) -> torch.Tensor:
        """Returns this rank's part of the step's mean loss."""
        job, rank = self.job, self.rank
        # With this, a resumed run draws the same masks as an unbroken one.
        seed_everything_from(job.sampling_seed, self.steps_done, rank.index, device=rank.device)
        self.norms.clear()
        total = torch.zeros((), device=rank.device)
        for part in parts:
            # NeMo draws a streaming model's lookahead from it, and a step is to have one.
            random.seed(_seed(job.sampling_seed, self.steps_done, 0))
            total += self.add_gradient(self.fabric.to_device(part), row_weight, part is parts[-1])
            if row_weight:
                self.norms.add_micro_batch()
        return total

    def _gradient_by_any_means(self, batch: StepBatch) -> tuple[torch.Tensor, bool]:
        """With whether it failed during the exchange, so that all ranks must take it again."""
        while True:
            parts = [
                part for each in batch.micro_batches for part in each.split(self._most_samples)
            ]
            try:
                return self._gradient(parts, batch.row_weight), False
            except Exception as error:
                if is_out_of_gpu_memory(error):
                    self._need_less_memory(parts)
                elif self.runner.compiled:
                    warn(f"torch.compile failed ({first_line(error)}). Going on without it.")
                    self.runner.compiled = None
                else:
                    raise
            # Out here, the error no longer holds the failed micro-batch's tensors.
            self.optimiser.zero_grad()
            torch.cuda.empty_cache()
            if awaited := [weight for weight in self._weights if weight in self._awaited]:
                # The other ranks are waiting for these.
                torch.autograd.backward(awaited, [*map(torch.zeros_like, awaited)])
                return torch.zeros((), device=self.rank.device), True

    def _need_less_memory(self, parts: Sequence[MicroBatch]) -> None:
        if divisible := [part.audio.numel() for part in parts if len(part.audio) > 1]:
            self._most_samples = max(divisible) // 2
            remedy = f"micro-batches of at most {self._most_samples / SAMPLE_RATE:.0f} s"
        elif self.runner.start_recomputing():
            remedy = "activations recomputed"
        else:
            raise row_does_not_fit(max(part.audio.numel() for part in parts) / SAMPLE_RATE)
        warn(
            f"rank {self.rank.index} ran out of memory in step {self.steps_done + 1:,}, and takes "
            f"it again with {remedy}."
        )
