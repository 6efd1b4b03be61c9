"""What the leading rank tells of a run: terminal, history, TensorBoard, `asrflow status`."""

import math
import time
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger

from asrflow.acoustic.training.checkpoints import Tally
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.run_folder import RunFolder, RunProgress
from asrflow.acoustic.training.validation import Validation
from asrflow.base.console import Progress, format_rate, format_seconds, note, warn

_SECONDS_BETWEEN_STATUS_FILES = 5.0
_MOSTLY_BLANK = 0.9


def make_loggers(job: TrainJob) -> list[Logger]:
    folder = RunFolder(job.run_folder)
    loggers = [TensorBoardLogger(folder.tensorboard, name="", version="", default_hp_metric=False)]
    if project := job.trainer.wandb_project:
        # In the workspace, since an offline run is uploaded after the run folder is gone.
        loggers.append(
            WandbLogger(job.name, job.workspace, project=project, id=folder.key, config=job.keyed)
        )
    return loggers


class Reporter:
    def __init__(self, job: TrainJob, tally: Tally, first_step: int, bar: Progress) -> None:
        self._job, self._tally, self._bar = job, tally, bar
        self._folder = RunFolder(job.run_folder)
        self._loggers = make_loggers(job)
        self._first_step, self._started = first_step, time.monotonic()
        self._last_status_file = -math.inf
        self._recent_losses: list[float] = []
        self._loss: float | None = None
        self._warned_of_blanks = False

    def step(self, step: int, loss: float, rate: float) -> None:
        if math.isfinite(loss):
            self._recent_losses.append(loss)
        is_due = step % self._job.trainer.log_every_n_steps == 0 or step == self._job.max_steps
        if self._recent_losses and is_due:
            self._loss = sum(self._recent_losses) / len(self._recent_losses)
            self._recent_losses.clear()
            self._log(step, {"loss": self._loss, "lr": rate})
        self._bar.advance(
            status=f"loss {self._loss_text()}, dev WER {format_rate(self._tally.val_wer)}"
        )
        if time.monotonic() - self._last_status_file > _SECONDS_BETWEEN_STATUS_FILES:
            self.write_status(step)

    def validation(self, step: int, result: Validation) -> None:
        counts = result.counts
        self._log(step, {"val_wer": counts.wer, "val_cer": counts.cer})
        note(
            f"step {step:>{len(str(self._job.max_steps))}}/{self._job.max_steps}  "
            f"loss {self._loss_text():>7}  dev WER {format_rate(counts.wer):>8}  "
            f"CER {format_rate(counts.cer):>8}  {format_seconds(self._seconds_left(step))} left"
        )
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
            RunProgress(step, self._job.max_steps, self._loss, self._tally.val_wer, left)
        )

    def close(self) -> None:
        for logger in self._loggers:
            logger.finalize("success")
            if isinstance(logger, WandbLogger):
                logger.experiment.finish()

    def _loss_text(self) -> str:
        return "-" if self._loss is None else f"{self._loss:.2f}"

    def _seconds_left(self, step: int) -> float:
        a_step = (time.monotonic() - self._started) / max(1, step - self._first_step)
        return a_step * (self._job.max_steps - step)

    def _log(self, step: int, values: dict[str, Any]) -> None:
        self._folder.append_history(
            {"step": step, **values, "seconds": round(self._tally.seconds, 1)}
        )
        for logger in self._loggers:
            logger.log_metrics(values, step)
