"""What happens after each optimiser step: counting, saving, validating and stopping."""

import signal
import time
from itertools import compress
from typing import Any

from lightning.pytorch import Callback, Trainer

from asrflow.acoustic.training.checkpoints import RunState, Writer
from asrflow.acoustic.training.data.loader import StepBatch
from asrflow.acoustic.training.progress import Reporter
from asrflow.acoustic.training.step import CtcModule
from asrflow.acoustic.training.validation import Validator
from asrflow.base.errors import AsrflowError
from asrflow.base.signals import STOP_SIGNALS, Interrupted, StopRequest

# More than 16-bit training skips while it finds its loss scale.
_MOST_SKIPPED_STEPS_IN_A_ROW = 25


class BetweenSteps(Callback):
    """Counts, validates, saves and stops. All ranks decide alike; only the first writes files."""

    def __init__(
        self,
        module: CtcModule,
        state: RunState,
        validator: Validator,
        stop: StopRequest,
        reporter: Reporter | None,
        writer: Writer,
    ) -> None:
        self._module, self._job, self._rank = module, module.job, module.rank
        self._state, self._validator, self._stop, self._reporter = state, validator, stop, reporter
        self._writer = writer
        self._last_saved = time.monotonic()
        self._start_clocks()
        module.requests = self._requests

    @property
    def is_finished(self) -> bool:
        patience = self._job.trainer.early_stopping_patience
        out_of_patience = patience is not None and self._state.validations_since_best >= patience
        return out_of_patience or self._module.steps_done >= self._job.max_steps

    def on_train_start(self, *_: Any) -> None:
        # Lightning has just put in its own handler, which would stop without saving.
        self._stop.listen()
        self._start_clocks()

    def on_train_batch_start(self, *_: Any) -> None:
        self._state.wait_seconds += time.monotonic() - self._idle_since

    def on_train_batch_end(
        self, trainer: Trainer, module: CtcModule, _outputs: Any, batch: StepBatch, _index: int
    ) -> None:
        job, step, state = self._job, module.steps_done, self._state
        is_overdue, *received = module.summed_requests
        stop_signal = next(compress(STOP_SIGNALS, received), 0)
        self._writer.check()
        self._count(batch)
        if self._reporter:
            self._reporter.step(step, module.step_loss, module.current_lr)

        housekeeping_started = time.monotonic()
        state.owes_validation = step % job.trainer.val_check_interval == 0 or step == job.max_steps
        every = job.checkpoint.every_n_steps
        if state.owes_validation or is_overdue or stop_signal or (every and step % every == 0):
            self._save(trainer, step)
        if not stop_signal or step == job.max_steps:
            self.validate_if_owed()
        self._start_clocks()
        state.seconds += self._idle_since - housekeeping_started

        trainer.should_stop = self.is_finished
        if stop_signal and not self.is_finished:
            self.wait_for_files()
            raise Interrupted(
                f"stopped by {signal.Signals(stop_signal).name} after step {step:,} of "
                f"{job.max_steps:,}. The checkpoint is saved, and the same command resumes.",
                stop_signal,
            )

    def validate_if_owed(self) -> None:
        if self._state.owes_validation:
            self._validate(self._module.steps_done)
            self._state.owes_validation = False

    def wait_for_files(self) -> None:
        """No rank may end the job while the first still writes."""
        self._writer.wait()
        self._rank.sum_over_ranks([0])

    def _start_clocks(self) -> None:
        self._idle_since, self._cpu_before = time.monotonic(), time.process_time()

    def _requests(self) -> list[float]:
        """Whether a checkpoint is overdue, and each signal that has come."""
        minutes = self._job.checkpoint.every_n_minutes
        is_overdue = minutes is not None and time.monotonic() - self._last_saved > 60 * minutes
        return [is_overdue, *(self._stop.signal_number == number for number in STOP_SIGNALS)]

    def _count(self, batch: StepBatch) -> None:
        state, elapsed = self._state, time.monotonic() - self._idle_since
        state.step_seconds += elapsed
        state.seconds += elapsed
        state.cpu_seconds += time.process_time() - self._cpu_before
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
            self._reporter.write_status(step)
            if step in state.best_steps:
                self._writer.best_weights()

    def _save(self, trainer: Trainer, step: int) -> None:
        # Under plain batch norm each rank has its own statistics; the first's are the model's.
        self._rank.broadcast_from_first(self._module.own_statistics())
        if self._reporter:
            self._writer.checkpoint(trainer, self._state)
            self._reporter.write_status(step)
        self._last_saved = time.monotonic()
