"""Everything that a training process needs, frozen, so that every rank trains the same thing."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from asrflow.acoustic.settings import (
    AugmentSettings,
    BatchSettings,
    CheckpointSettings,
    OptimSettings,
    ScheduleSettings,
    TrainerSettings,
)
from asrflow.base.settings import Settings
from asrflow.text.settings import TextSettings


class _Resolved(Settings):
    """Settings that hold `auto` only where the hardware decides, such as `trainer.devices`."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls.model_validate(settings.model_dump())


class ResolvedSchedule(ScheduleSettings, _Resolved):
    warmup_steps: int


class ResolvedOptim(OptimSettings, _Resolved):
    name: Literal["adamw", "muon"]
    lr: float
    weight_decay: float
    sched: ResolvedSchedule


class ResolvedTrainer(TrainerSettings, _Resolved):
    max_steps: int
    val_check_interval: int
    freeze_encoder_steps: int
    freeze_layers: int
    lora_rank: int
    freeze_batch_norm: bool
    compare_with_start: bool
    interctc_weight: float


class ResolvedBatch(BatchSettings, _Resolved):
    seconds: float


class ResolvedAugment(AugmentSettings, _Resolved):
    speeds: list[float]
    unmasked_steps: int
    distortion: float


class TrainJob(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    run_folder: Path
    seed: int
    train_manifest: Path
    dev_manifest: Path
    tokenizer_folder: Path
    shard_folder: Path | None
    init_from: Path | None
    source_weights: dict[str, float]
    select_by_cer: bool
    network: dict[str, Any]
    """NeMo's `preprocessor`, `spec_augment` and `encoder` sections."""
    optim: ResolvedOptim
    trainer: ResolvedTrainer
    batch: ResolvedBatch
    augment: ResolvedAugment
    checkpoint: CheckpointSettings
    keyed: dict[str, Any]
    """The `settings` and `content` behind the run's key, to say how two runs differ."""
    inputs: dict[str, str]
    """The key of each stage's artifact that the run reads."""
    has_new_head: bool = False
    """Whether `init_from` is a model with no CTC output."""
    targets_folder: Path | None = None
    teacher_weight: float = 0
    optimiser_from: Path | None = None
    steps_before: int = 0
    """Those of the model that this run continues."""
    text: TextSettings | None = None
    """How the transcripts were written, for validation to score as `evaluate` does."""

    @property
    def workspace(self) -> Path:
        return self.run_folder.parents[1]

    @property
    def max_steps(self) -> int:
        return self.trainer.max_steps

    @property
    def sampling_seed(self) -> int:
        """A continued model would otherwise meet the very batches and masks that it began with."""
        return self.seed + self.steps_before
