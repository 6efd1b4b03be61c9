"""A run's progress: on the terminal, in its history, for `asrflow status`, and its result."""

import math
import time
from typing import Any

from msgspec.structs import asdict

from asrflow.acoustic.training.metrics import TrainMetrics
from asrflow.acoustic.training.reporting.trackers import Trackers
from asrflow.acoustic.training.run_folder import RunFolder, RunProgress
from asrflow.acoustic.training.state import RunState
from asrflow.acoustic.training.step import Learner
from asrflow.acoustic.training.validation import Validation
from asrflow.base.console import Progress, format_rate, format_seconds, note, warn
from asrflow.base.files import write_json

_SECONDS_BETWEEN_STATUS_FILES = 5.0
_MOSTLY_BLANK = 0.9
_TIMED_STEPS = (8, 20)


def _train_cer(result: Validation) -> dict[str, float]:
    return {} if result.train_cer is None else {"train_cer": result.train_cer}


class Reporter:
    def __init__(self, learner: Learner, state: RunState, steps_an_epoch: int) -> None:
        job, rank, first_step = learner.job, learner.rank, learner.first_step
        self._job, self._learner, self._state = job, learner, state
        self._steps_an_epoch = steps_an_epoch
        self._bar = Progress("Training", job.max_steps, "steps", first_step)
        self._folder = RunFolder(job.run_folder)
        self._trackers = Trackers(job)
        self._first_step, self._started = first_step, time.monotonic()
        self._last_status_file = -math.inf
        self._recent_losses: list[float] = []
        self._loss: float | None = None
        self._warned_of_blanks = self._is_finished = False
        if first_step:
            note(f"Resuming from the checkpoint of step {first_step:,}.")
        trained = f"{learner.model.parameter_count:,} parameters"
        if job.trainer.lora_rank or job.trainer.freeze_layers:
            trained = f"{learner.trained_count:,} of {trained}"
        note(
            f"Training {trained} for {job.max_steps:,} "
            f"steps ({job.max_steps / steps_an_epoch:.1f} epochs) on {rank.world_size} × "
            f"{rank.device.type}, {rank.precision}.\n"
            f"Curves: tensorboard --logdir {job.workspace}"
        )

    def step(self, step: int, loss: float, lr: float) -> None:
        self._foretell(step)
        if math.isfinite(loss):
            self._recent_losses.append(loss)
        is_due = step % self._job.trainer.log_every_n_steps == 0 or step == self._job.max_steps
        if self._recent_losses and is_due:
            self._loss = sum(self._recent_losses) / len(self._recent_losses)
            self._recent_losses.clear()
            self._log(step, {"loss": self._loss, "lr": lr})
        self._bar.advance(
            status=f"loss {self._loss_text()}, dev WER {format_rate(self._state.val_wer)}"
        )
        if time.monotonic() - self._last_status_file > _SECONDS_BETWEEN_STATUS_FILES:
            self.write_status(step)

    def validation(self, step: int, result: Validation) -> None:
        counts = result.counts
        self._log(step, {"val_wer": counts.wer, "val_cer": counts.cer} | _train_cer(result))
        # A resumed run may owe a validation before it has timed any step.
        if not (is_timed := step > self._first_step):
            self._started = time.monotonic()
            self._bar.restart_clock()
        left = f"  {format_seconds(self._seconds_left(step))} left" if is_timed else ""
        note(
            f"step {step:>{len(str(self._job.max_steps))}}/{self._job.max_steps}  "
            f"loss {self._loss_text():>7}  dev WER {format_rate(counts.wer):>8}  "
            f"CER {format_rate(counts.cer):>8}{left}"
        )
        self.write_status(step)
        well_after_warmup = min(
            3 * max(self._job.optim.sched.warmup_steps, 100), self._job.max_steps
        )
        is_blank = result.blank_rows >= _MOSTLY_BLANK * result.rows
        if is_blank and step >= well_after_warmup and not self._warned_of_blanks:
            self._warned_of_blanks = True
            warn(
                f"after {step:,} steps the model still prints nothing for {result.blank_rows:,} of "
                f"{result.rows:,} dev rows. Check that the transcripts belong to the audio. Then "
                "try, in this order: more trainer.max_steps, a smaller tokenizer.vocab_size, "
                f"model=conformer_ctc_tiny, a model.optim.lr other than {self._job.optim.lr}."
            )

    def write_status(self, step: int) -> None:
        self._last_status_file = time.monotonic()
        left = self._seconds_left(step)
        self._folder.write_progress(
            RunProgress(step, self._job.max_steps, self._loss, self._state.val_wer, left)
        )

    def finish(self, final: Validation, description: str) -> None:
        """Call once the model is saved: the result's file marks the run as finished."""
        learner, state, rank = self._learner, self._state, self._learner.rank
        note(f"The final model is {description}: dev WER {format_rate(final.counts.wer)}.\n")
        if state.skipped_steps:
            warn(f"{state.skipped_steps:,} steps were skipped: their gradient was not finite.")
        metrics = TrainMetrics(
            steps=learner.steps_done,
            steps_before=self._job.steps_before,
            epochs=round(learner.steps_done / self._steps_an_epoch, 2),
            stopped_early=learner.steps_done < self._job.max_steps,
            skipped_steps=state.skipped_steps,
            val_wer=final.counts.wer,
            val_cer=final.counts.cer,
            train_cer=final.train_cer,
            val_blank_rows=final.blank_rows,
            val_rows=final.rows,
            val_words=final.counts.words,
            audio_seconds=round(state.audio_seconds, 1),
            audio_seconds_per_second=state.audio_seconds / state.step_seconds,
            padding=1 - state.audio_seconds / state.padded_seconds,
            data_wait=state.wait_seconds / state.step_seconds,
            training_seconds=round(state.seconds, 1),
            cpu_seconds=round(state.cpu_seconds, 1),
            parameters=learner.model.parameter_count,
            accelerator=rank.device.type,
            devices=rank.world_size,
            compiled=learner.runner.compiled is not None,
            compiled_graphs=learner.runner.graphs,
            recomputed_activations=learner.runner.recomputes,
            threads=rank.threads,
            precision=rank.precision,
            resumed_from_step=self._first_step,
            final_model=description,
        )
        if start := state.start_result:
            metrics.start_val_wer, metrics.start_val_cer = start.counts.wer, start.counts.cer
        measured = {name: each for name, each in asdict(metrics).items() if each is not None}
        write_json(self._folder.result_file, measured)
        self._is_finished = True

    def close(self) -> None:
        self._bar.close()
        self._trackers.close(self._is_finished)

    def _foretell(self, step: int) -> None:
        """From steps past the first, which also plan kernels and compile."""
        taken, (first, last) = step - self._first_step, _TIMED_STEPS
        if taken == first:
            self._timed_from = time.monotonic()
        elif taken == last:
            left = (
                (time.monotonic() - self._timed_from)
                / (last - first)
                * (self._job.max_steps - step)
            )
            note(f"Expected time: about {format_seconds(left)}.")

    def _loss_text(self) -> str:
        return "-" if self._loss is None else f"{self._loss:.2f}"

    def _seconds_left(self, step: int) -> float:
        a_step = (time.monotonic() - self._started) / max(1, step - self._first_step)
        return a_step * (self._job.max_steps - step)

    def _log(self, step: int, values: dict[str, Any]) -> None:
        times = {name: round(getattr(self._state, name), 1) for name in ("seconds", "cpu_seconds")}
        self._folder.append_history({"step": step, **values, **times})
        self._trackers.log(step, values)
