"""A training run, top to bottom: the start, what happens between steps, and the end."""

import signal
import time
from contextlib import ExitStack, closing
from itertools import compress
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer
from nemo.core.classes.common import typecheck

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.model.transfer import initialise_from
from asrflow.acoustic.training import checkpoints
from asrflow.acoustic.training.checkpoints import RunState
from asrflow.acoustic.training.cpu import faster_on_cpu
from asrflow.acoustic.training.data.loader import StepBatch, StepDataset, serve
from asrflow.acoustic.training.data.sampler import Sampler
from asrflow.acoustic.training.distributed.rank import Rank
from asrflow.acoustic.training.distributed.trainer import join_ranks, make_trainer
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.memory import explaining_lack_of_memory, probe
from asrflow.acoustic.training.optimiser import in_nemo_terms
from asrflow.acoustic.training.progress import Reporter
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.acoustic.training.step import CtcModule, seed_everything_from
from asrflow.acoustic.training.validation import Validator
from asrflow.base.console import note
from asrflow.base.errors import AsrflowError
from asrflow.base.signals import STOP_SIGNALS, Interrupted, StopRequest

# More than 16-bit training skips while it finds its loss scale.
_MOST_SKIPPED_STEPS_IN_A_ROW = 25


def train(job: TrainJob, stop: StopRequest) -> None:
    rank, folder = Rank.from_environment(job), RunFolder(job.run_folder)
    with rank.applied(), join_ranks(rank), typecheck.disable_checks(), ExitStack() as cleanup:
        cleanup.enter_context(explaining_lack_of_memory(job))
        saved = checkpoints.load_newest(folder)
        model = _starting_model(job, rank, resumes=bool(saved))
        if rank.device.type == "cpu" and job.trainer.fast_cpu_layers:
            cleanup.enter_context(faster_on_cpu(model.nemo))
        index = np.load(folder.row_index)
        sampler = Sampler(index, job.batch.seconds, job.batch.buckets, job.augment.speeds, job.seed)
        capacity = probe(model, job, sampler, rank)
        module, trainer = CtcModule(model, job, rank), make_trainer(rank, folder.path)
        state = checkpoints.resume(saved, module, trainer) if saved else RunState()
        validator = Validator(job.dev_manifest, rank, capacity.device_seconds)
        reporter = None
        if rank.is_first:
            folder.rewind_to(module.steps_done)
            reporter = cleanup.enter_context(closing(Reporter(module, state)))
            reporter.start(sampler.steps_an_epoch, capacity.audio_seconds_per_second)

        between_steps = BetweenSteps(module, state, validator, stop, reporter)
        if not between_steps.is_finished:
            trainer.callbacks.append(between_steps)
            dataset = StepDataset(job, index, sampler, rank, capacity.device_seconds)
            with closing(serve(dataset, range(module.steps_done, job.max_steps), rank)) as batches:
                trainer.fit(module, batches)

        final, description = checkpoints.choose_final_weights(module, state, validator)
        if reporter:
            model.nemo.cpu()
            model.save(folder.model)
            reporter.finish(final, description)


def _starting_model(job: TrainJob, rank: Rank, resumes: bool) -> AcousticModel:
    seed_everything_from(job.seed, device=rank.device)
    optim = in_nemo_terms(job.optim, job.network["encoder"]["d_model"])
    model = AcousticModel.build(job.network | {"optim": optim}, job.tokenizer_folder)
    # Otherwise each forward pass waits for all ranks, whose numbers of micro-batches differ.
    model.encoder.sync_max_audio_length = False
    if job.init_from and not resumes:
        outcome = initialise_from(AcousticModel.restore(job.init_from), model)
        if rank.is_first:
            note(outcome)
    model.nemo.to(rank.device).train()
    return model


class BetweenSteps(Callback):
    """Counts, validates, saves and stops. All ranks decide alike; only the first writes files."""

    def __init__(
        self,
        module: CtcModule,
        state: RunState,
        validator: Validator,
        stop: StopRequest,
        reporter: Reporter | None,
    ) -> None:
        self._module, self._job, self._rank = module, module.job, module.rank
        self._state, self._validator, self._stop, self._reporter = state, validator, stop, reporter
        self._last_saved = self._idle_since = time.monotonic()

    @property
    def is_finished(self) -> bool:
        patience = self._job.trainer.early_stopping_patience
        out_of_patience = patience is not None and self._state.validations_since_best >= patience
        return out_of_patience or self._module.steps_done >= self._job.max_steps

    def on_train_start(self, *_: Any) -> None:
        # Lightning has just put in its own handler, which would stop without saving.
        self._stop.listen()
        self._idle_since = time.monotonic()

    def on_train_batch_start(self, *_: Any) -> None:
        self._state.wait_seconds += time.monotonic() - self._idle_since

    def on_train_batch_end(
        self, trainer: Trainer, module: CtcModule, outputs: Any, batch: StepBatch, _index: int
    ) -> None:
        job, step = self._job, module.steps_done
        loss, is_overdue, stop_signal = self._agree_with_other_ranks(float(outputs["loss"]))
        self._count(batch)
        if self._reporter:
            self._reporter.step(step, loss, module.current_lr)

        housekeeping_started = time.monotonic()
        validates = step % job.trainer.val_check_interval == 0 or step == job.max_steps
        every = job.checkpoint.every_n_steps
        if validates or is_overdue or stop_signal or (every and step % every == 0):
            # Each rank has its own batch-norm statistics; the first's are the model's.
            self._rank.broadcast_from_first(module.running_statistics())
            if validates:
                self._validate(step)
            self._save(trainer, step)
        self._idle_since = time.monotonic()
        self._state.seconds += self._idle_since - housekeeping_started

        trainer.should_stop = self.is_finished
        if stop_signal and not self.is_finished:
            raise Interrupted(
                f"stopped by {signal.Signals(stop_signal).name} after step {step:,} of "
                f"{job.max_steps:,}. The checkpoint is saved, and the same command resumes.",
                stop_signal,
            )

    def _agree_with_other_ranks(self, own_loss: float) -> tuple[float, bool, int]:
        """The step's loss, whether any rank finds a checkpoint overdue, and any rank's signal."""
        minutes = self._job.checkpoint.every_n_minutes
        is_overdue = minutes is not None and time.monotonic() - self._last_saved > 60 * minutes
        received = [self._stop.signal_number == number for number in STOP_SIGNALS]
        loss, overdue, *receivers = self._rank.sum_over_ranks([own_loss, is_overdue, *received])
        return loss, bool(overdue), next(compress(STOP_SIGNALS, receivers), 0)

    def _count(self, batch: StepBatch) -> None:
        state, elapsed = self._state, time.monotonic() - self._idle_since
        state.step_seconds += elapsed
        state.seconds += elapsed
        state.audio_seconds += batch.global_seconds
        state.padded_seconds += batch.global_padded_seconds
        if self._module.step_was_finite:
            state.skipped_in_a_row = 0
            return
        state.skipped_steps += 1
        state.skipped_in_a_row += 1
        if state.skipped_in_a_row >= _MOST_SKIPPED_STEPS_IN_A_ROW:
            raise AsrflowError(
                f"the gradient was not finite in {state.skipped_in_a_row} steps in a row, up to "
                f"step {self._module.steps_done:,}. Lower model.optim.lr (now {self._job.optim.lr})"
                ", lengthen model.optim.sched.warmup_steps, or set trainer.precision=32."
            )

    def _validate(self, step: int) -> None:
        job, state, result = self._job, self._state, self._validator.validate(self._module.model)
        errors = result.sort_key(job.select_by_cer)
        # No patience is spent while the rate still rises, or while the model prints nothing.
        is_starting = step <= job.optim.sched.warmup_steps or result.blank_rows == result.rows
        is_best = not state.best or errors < state.best[0][0]
        state.validations_since_best += 1
        if is_best or is_starting:
            state.validations_since_best = 0
        state.val_wer = result.counts.wer
        candidates = sorted([*state.best, (errors, step)], key=lambda best: (best[0], -best[1]))
        state.best = candidates[: job.checkpoint.average_best]
        if self._reporter:
            self._reporter.validation(step, result)
            if step in state.best_steps:
                checkpoints.save_best_weights(self._module)

    def _save(self, trainer: Trainer, step: int) -> None:
        if self._reporter:
            checkpoints.save_checkpoint(self._module, trainer, self._state)
            self._reporter.write_status(step)
        # No rank may end the job, or read the best weights, while the first still writes.
        self._rank.sum_over_ranks([0])
        self._last_saved = time.monotonic()
