"""What a run counts as it goes, and when that ends it."""

from dataclasses import dataclass, field

from asrflow.acoustic.training.data.loader import StepBatch
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.validation import Validation
from asrflow.base.errors import AsrflowError

# More than 16-bit training skips while it finds its loss scale.
_MOST_SKIPPED_STEPS_IN_A_ROW = 25


@dataclass
class RunState:
    """What a run carries across a restart, besides its tensors."""

    best: list[tuple[list[int], int]] = field(default_factory=list)
    """The `Validation.sort_key` and the step of the best weights so far, best first."""
    best_result: Validation | None = None
    start_result: Validation | None = None
    """That of step 0, where the starting model is a candidate for the final weights."""
    validations_since_best: int = 0
    val_wer: float | None = None
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    audio_seconds: float = 0
    padded_seconds: float = 0
    step_seconds: float = 0
    wait_seconds: float = 0
    seconds: float = 0
    cpu_seconds: float = 0
    """Of the first rank's process in the steps, without validation or loader processes."""
    owes_validation: bool = False
    """A step is saved before it is validated, so that nothing in dev can cost the steps."""

    @property
    def best_steps(self) -> list[int]:
        return [step for _, step in self.best]

    @property
    def candidate_steps(self) -> list[int]:
        """Those whose weights the end of the run may need."""
        return [0, *self.best_steps]

    def is_finished(self, job: TrainJob, steps_done: int) -> bool:
        patience = job.trainer.early_stopping_patience
        out_of_patience = patience is not None and self.validations_since_best >= patience
        return out_of_patience or steps_done >= job.max_steps

    def count_step(self, batch: StepBatch, seconds: float, cpu_seconds: float) -> None:
        self.step_seconds += seconds
        self.seconds += seconds
        self.cpu_seconds += cpu_seconds
        self.audio_seconds += batch.global_seconds
        self.padded_seconds += batch.global_padded_seconds

    def count_skip(self, job: TrainJob, step: int, was_skipped: bool) -> None:
        self.skipped_steps += was_skipped
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if was_skipped else 0
        if self.skipped_in_a_row >= _MOST_SKIPPED_STEPS_IN_A_ROW:
            raise AsrflowError(
                f"the gradient was not finite in {self.skipped_in_a_row} steps in a row, up to "
                f"step {step:,}. Lower model.optim.lr (now {job.optim.lr}), lengthen "
                "model.optim.sched.warmup_steps, or set trainer.precision=32."
            )

    def count_validation(self, job: TrainJob, step: int, result: Validation) -> None:
        self.val_wer, self.owes_validation = result.counts.wer, False
        if step == 0:
            self.start_result = result
            return
        errors = result.sort_key(job.select_by_cer)
        # No patience is spent during the warm-up, or while the model prints nothing.
        is_starting = step <= job.optim.sched.warmup_steps or result.blank_rows == result.rows
        is_best = not self.best or errors < self.best[0][0]
        self.validations_since_best += 1
        if is_best or is_starting:
            self.validations_since_best = 0
        candidates = sorted([*self.best, (errors, step)], key=lambda best: (best[0], -best[1]))
        self.best = candidates[: job.checkpoint.average_best]
        if self.best_steps[0] == step:
            self.best_result = result
