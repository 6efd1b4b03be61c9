"""What happens between steps: validation, checkpoints, and the reasons to stop."""

import signal
import time
from dataclasses import asdict
from typing import Any

from lightning.pytorch import Callback, Trainer

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training import checkpoints
from asrflow.acoustic.training.data.loader import StepBatch
from asrflow.acoustic.training.progress import Reporter
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.acoustic.training.step import CtcModule
from asrflow.acoustic.training.validation import Validator
from asrflow.base.errors import AsrflowError
from asrflow.base.signals import STOP_SIGNALS, Interrupted, StopRequest
from asrflow.tokenizer.loading import TOKENIZER_FILES

# More than 16-bit training skips while it finds its loss scale.
MOST_SKIPPED_STEPS_IN_A_ROW = 25


class Supervisor(Callback):
    """Every rank takes the same decisions; only the leader has a reporter and writes files."""

    def __init__(
        self,
        module: CtcModule,
        tally: checkpoints.Tally,
        validator: Validator,
        stop: StopRequest,
        reporter: Reporter | None,
    ) -> None:
        self._module, self._tally, self._validator = module, tally, validator
        self._stop, self._reporter = stop, reporter
        self._job, self._placement = module.job, module.placement
        self._folder = RunFolder(self._job.run_folder)
        self._last_saved = self._idle_since = time.monotonic()

    @property
    def is_finished(self) -> bool:
        patience = self._job.trainer.early_stopping_patience
        out_of_patience = patience is not None and self._tally.validations_since_best >= patience
        return out_of_patience or self._module.steps_done >= self._job.max_steps

    def on_train_start(self, *_: Any) -> None:
        # Lightning has just put in its own handler, which would stop without saving.
        self._stop.listen()
        self._idle_since = time.monotonic()

    def on_train_batch_start(self, *_: Any) -> None:
        self._tally.wait_seconds += time.monotonic() - self._idle_since

    def on_train_batch_end(
        self, trainer: Trainer, _module: CtcModule, outputs: Any, batch: StepBatch, _index: int
    ) -> None:
        job, step = self._job, self._module.steps_done
        minutes = job.checkpoint.every_n_minutes
        is_overdue = minutes is not None and time.monotonic() - self._last_saved > 60 * minutes
        heard = [self._stop.signal_number == number for number in STOP_SIGNALS]
        loss, overdue_ranks, *hearers = self._placement.sum_over_ranks(
            [float(outputs["loss"]), is_overdue, *heard]
        )
        stop_signal = next((n for n, ranks in zip(STOP_SIGNALS, hearers, strict=True) if ranks), 0)
        self._count(batch)
        if self._reporter:
            self._reporter.step(step, loss, self._module.rate)

        housekeeping_started = time.monotonic()
        validates = step % job.trainer.val_check_interval == 0 or step == job.max_steps
        every = job.checkpoint.every_n_steps
        if validates or overdue_ranks or stop_signal or (every and step % every == 0):
            # Each rank has its own batch-norm statistics; the leader's are the model's.
            self._placement.copy_from_leader(self._module.running_statistics())
            if validates:
                self._validate(step)
            self._save(trainer, step)
        self._idle_since = time.monotonic()
        self._tally.seconds += self._idle_since - housekeeping_started

        trainer.should_stop = self.is_finished
        if stop_signal and not self.is_finished:
            raise Interrupted(
                f"stopped by {signal.Signals(stop_signal).name} after step {step:,} of "
                f"{job.max_steps:,}. The checkpoint is saved, and the same command resumes.",
                stop_signal,
            )

    def _count(self, batch: StepBatch) -> None:
        tally, elapsed = self._tally, time.monotonic() - self._idle_since
        tally.step_seconds += elapsed
        tally.seconds += elapsed
        tally.audio_seconds += batch.global_seconds
        tally.padded_seconds += batch.global_padded_seconds
        if self._module.step_was_finite:
            tally.skipped_in_a_row = 0
            return
        tally.skipped_steps += 1
        tally.skipped_in_a_row += 1
        if tally.skipped_in_a_row >= MOST_SKIPPED_STEPS_IN_A_ROW:
            raise AsrflowError(
                f"the gradient was not finite in {tally.skipped_in_a_row} steps in a row, up to "
                f"step {self._module.steps_done:,}. Lower model.optim.lr (now {self._job.optim.lr})"
                ", lengthen model.optim.sched.warmup_steps, or set trainer.precision=32."
            )

    def _validate(self, step: int) -> None:
        tally, result = self._tally, self._validator.validate(AcousticModel(self._module.model))
        rank = result.sort_key(self._job.select_by_cer)
        # No patience is spent while the rate still rises, or while the model prints nothing.
        is_starting = step <= self._job.optim.sched.warmup_steps or result.blank_rows == result.rows
        is_best = not tally.best or rank < tally.best[0][0]
        tally.validations_since_best += 1
        if is_best or is_starting:
            tally.validations_since_best = 0
        tally.val_wer = result.counts.wer
        candidates = sorted([*tally.best, (rank, step)], key=lambda best: (best[0], -best[1]))
        tally.best = candidates[: self._job.checkpoint.average_best]
        if self._reporter:
            self._reporter.validation(step, result)
            if (rank, step) in tally.best:
                checkpoints.save(self._model_at(step), self._folder.best_weights(step))

    def _model_at(self, step: int) -> dict[str, Any]:
        """With its network and tokenizer, so that a checkpoint can become a `.nemo` anywhere."""
        files = (self._job.tokenizer_folder / name for name in TOKENIZER_FILES)
        return {
            "state_dict": self._module.model.state_dict(),
            "global_step": step,
            "network": self._job.network,
            "tokenizer": {file.name: file.read_bytes() for file in files if file.exists()},
        }

    def _save(self, trainer: Trainer, step: int) -> None:
        if self._reporter:
            content = self._model_at(step) | {
                "optimizer_states": [self._module.optimiser.state_dict()],
                "precision": trainer.precision_plugin.state_dict(),
                "tally": asdict(self._tally),
            }
            checkpoints.save(content, self._folder.checkpoint(step))
            best_steps = [best_step for _, best_step in self._tally.best]
            checkpoints.prune(self._folder, step, self._job.checkpoint.keep_last, best_steps)
            self._reporter.write_status(step)
        # No rank may end the job, or read the best weights, while the leader still writes.
        self._placement.sum_over_ranks([0])
        self._last_saved = time.monotonic()
