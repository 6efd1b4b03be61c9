"""One optimiser step: its loss, its gradient and its update, as a Lightning module."""

import random
from contextlib import AbstractContextManager, ExitStack, nullcontext

import numpy as np
import torch
from lightning.pytorch import LightningModule

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.data.loader import MicroBatch, StepBatch
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.optimiser import learning_rate, make_optimiser


def seed_everything_from(*numbers: int, device: torch.device) -> None:
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class CtcModule(LightningModule):
    """Optimises by hand, since the number of micro-batches differs from step to step."""

    def __init__(self, model: AcousticModel, job: TrainJob, rank: Rank) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.job, self.rank = model, job, rank
        # As a child module, Lightning moves it and DDP exchanges its gradients.
        self.nemo = model.nemo
        self.steps_done = 0
        self.step_was_finite = True
        self.optimiser = make_optimiser(model, job.optim, rank.precision)
        self._weights = list(self.parameters())
        self._norm_layers = [m for m in self.modules() if isinstance(m, torch.nn.BatchNorm1d)]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimiser

    def running_statistics(self) -> list[torch.Tensor]:
        return [buffer for layer in self._norm_layers for buffer in layer.buffers()]

    @property
    def current_lr(self) -> float:
        return self.optimiser.param_groups[0]["lr"]

    @property
    def _encoder_is_frozen(self) -> bool:
        return self.steps_done < self.job.trainer.freeze_encoder_steps

    def training_step(self, batch: StepBatch, _index: int) -> torch.Tensor:
        """This rank's part of the step's mean loss."""
        job, rank = self.job, self.rank
        # With this, a resumed run draws the same masks as an unbroken one.
        seed_everything_from(job.seed, self.steps_done, rank.index, device=rank.device)
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(job.optim, self.steps_done + 1, job.max_steps)
        if self.model.encoder.training == self._encoder_is_frozen:
            self.model.encoder.train(not self._encoder_is_frozen)
        statistics = self.running_statistics()
        before = [buffer.clone() for buffer in statistics]

        total = torch.zeros((), device=rank.device)
        for micro_batch in batch.micro_batches:
            is_last = micro_batch is batch.micro_batches[-1]
            with nullcontext() if is_last else self._without_gradient_exchange():
                loss = summed_ctc_loss(self.model, micro_batch, job.trainer.interctc_weight)
                loss = loss * batch.row_weight
                # DDP takes the mean over ranks, and the sum is wanted.
                self.manual_backward(loss * rank.world_size)
            total += loss.detach()
        self.optimizers().step()
        self.optimiser.zero_grad()

        if not self.step_was_finite:
            for buffer, earlier in zip(statistics, before, strict=True):
                buffer.copy_(earlier)
        self.steps_done += 1
        return total

    def _without_gradient_exchange(self) -> AbstractContextManager[None]:
        is_alone = self.rank.world_size == 1
        return nullcontext() if is_alone else self.trainer.strategy.block_backward_sync()

    def on_before_optimizer_step(self, _optimizer: torch.optim.Optimizer) -> None:
        """The gradients are now the same on every rank, so all take the same decision."""
        if self._encoder_is_frozen:
            self.model.encoder.zero_grad()
        limit = self.job.trainer.gradient_clip_val or float("inf")
        norm = torch.nn.utils.clip_grad_norm_(self._weights, limit, foreach=True)
        self.step_was_finite = bool(norm.isfinite())
        if not self.step_was_finite:
            self.optimiser.zero_grad()


def summed_ctc_loss(
    model: AcousticModel, batch: MicroBatch, interctc_weight: float = 0
) -> torch.Tensor:
    """With InterCTC, that share of the loss comes from decoding the encoder's middle layer."""
    middle: list[torch.Tensor] = []
    with ExitStack() as hooks:
        if interctc_weight:
            layers = model.encoder.layers
            halfway = layers[(len(layers) - 1) // 2]
            hooks.enter_context(halfway.register_forward_hook(lambda *io: middle.append(io[-1])))
        encoded, lengths = model.encode(batch.audio, batch.audio_lengths)
    loss = _with_last_frame_blank(model.ctc_log_probs(encoded), lengths, batch)
    if not middle:
        return loss
    early = model.ctc_log_probs(middle[0].transpose(1, 2))
    return loss.lerp(_with_last_frame_blank(early, lengths, batch), interctc_weight)


def _with_last_frame_blank(
    log_probs: torch.Tensor, lengths: torch.Tensor, batch: MicroBatch
) -> torch.Tensor:
    log_probs, blank = log_probs.float(), log_probs.shape[-1] - 1
    # Left free, a model learns to hold its last token back for the last frame. sherpa-onnx drops
    # that frame and a stream has none, so it is kept for the blank wherever the text leaves room.
    has_room = (lengths > batch.frames_needed).long()
    last_blanks = log_probs[torch.arange(len(lengths), device=lengths.device), lengths - 1, blank]
    text_loss = torch.nn.functional.ctc_loss(
        log_probs.transpose(0, 1),
        batch.tokens,
        lengths - has_room,
        batch.token_lengths,
        blank=blank,
        reduction="sum",
        zero_infinity=True,
    )
    return text_loss - (last_blanks * has_room).sum()
