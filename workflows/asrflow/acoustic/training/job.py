"""Everything that a training process needs, frozen, so that every rank trains the same thing."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from asrflow.acoustic.settings import (
    AugmentSettings,
    BatchSettings,
    CheckpointSettings,
    OptimSettings,
    TrainerSettings,
)


class TrainJob(BaseModel):
    """Its settings hold `auto` only where the hardware decides, such as `trainer.devices`."""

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
    optim: OptimSettings
    trainer: TrainerSettings
    batch: BatchSettings
    augment: AugmentSettings
    checkpoint: CheckpointSettings
    keyed: dict[str, Any]
    """The `settings` and `content` behind the run's key, to say how two runs differ."""
    inputs: dict[str, str]
    """The key of each stage's artifact that the run reads."""

    @property
    def workspace(self) -> Path:
        return self.run_folder.parents[1]

    @property
    def max_steps(self) -> int:
        return int(self.trainer.max_steps)

    @property
    def warmup_steps(self) -> int:
        return int(self.optim.sched.warmup_steps)

    @property
    def interctc_weight(self) -> float:
        return float(self.trainer.interctc_weight)

    @property
    def speeds(self) -> list[float]:
        assert self.augment.speeds != "auto"
        return self.augment.speeds
