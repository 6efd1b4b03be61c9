"""Typed settings of the model, its training and its decoding."""

from dataclasses import asdict, dataclass
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    StrictBool,
    field_validator,
    model_validator,
)

from asrflow.base.settings import (
    Auto,
    Count,
    Fraction,
    NonNegative,
    Number,
    OneOrMany,
    Positive,
    PositiveInt,
    Settings,
    Unkeyed,
    UserPath,
    as_list,
)
from asrflow.text.boost import HIGHEST_WEIGHT

BelowOne = Annotated[NonNegative, Field(lt=1)]
WIDEST_BEAM = 1024
BeamSize = Annotated[PositiveInt, Field(le=WIDEST_BEAM)]
ContextFrames = Annotated[int, Field(strict=True, ge=-1)]
Context = tuple[ContextFrames, ContextFrames]


def _lowest_first(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError(f"should have the lower end first, as in [{ends[1]:g},{ends[0]:g}]")
    return ends


Range = Annotated[tuple[Number, Number], AfterValidator(_lowest_first)]


class PreprocessorSettings(Settings):
    features: PositiveInt
    normalize: Literal["per_feature", "all_features", "NA"]
    dither: NonNegative


class EncoderSettings(Settings):
    SECTION = "model.encoder"
    n_layers: PositiveInt | Auto
    d_model: PositiveInt | Auto
    n_heads: PositiveInt | Auto
    ff_expansion_factor: PositiveInt
    subsampling: Literal["striding", "dw_striding", "auto"]
    subsampling_factor: Literal[2, 4, 8, "auto"]
    subsampling_conv_channels: PositiveInt | Literal[-1, "auto"]
    self_attention_model: Literal["rel_pos", "abs_pos"]
    att_context_size: Context | Annotated[list[Context], Field(min_length=1)] | Auto
    att_context_style: Literal["regular", "chunked_limited"]
    causal_downsampling: StrictBool
    conv_context_size: Literal["causal"] | None
    xscaling: bool | Auto
    untie_biases: bool
    conv_kernel_size: PositiveInt | Auto
    conv_norm_type: Literal["batch_norm", "layer_norm"]
    dropout: BelowOne | Auto
    dropout_pre_encoder: BelowOne | Auto
    dropout_emb: BelowOne
    dropout_att: BelowOne | Auto

    @model_validator(mode="after")
    def _can_be_built(self) -> Self:
        if self.conv_kernel_size != "auto" and self.conv_kernel_size % 2 == 0:
            raise ValueError(f"conv_kernel_size should be odd, not {self.conv_kernel_size}")
        if self.d_model != "auto" and self.d_model % 2:
            raise ValueError(f"d_model should be even, not {self.d_model}")
        if self.d_model != "auto" and self.n_heads != "auto" and self.d_model % self.n_heads:
            raise ValueError(
                f"d_model ({self.d_model}) should be a multiple of n_heads ({self.n_heads})"
            )
        if self.att_context_style == "chunked_limited" and self.att_context_size != "auto":
            given = self.att_context_size
            for left, right in given if isinstance(given, list) else [given]:
                # Equal sides are those of a size, which `auto` replaces.
                if left == right and not isinstance(given, list):
                    continue
                if left < 1 or right < 0 or left % (right + 1):
                    raise ValueError(
                        f"att_context_size [{left},{right}] should look back over a whole number "
                        "of chunks, each one frame longer than the lookahead, as in [16,7]"
                    )
        return self


class SpecAugmentSettings(Settings):
    freq_masks: Count | Auto
    freq_width: Count | Auto
    time_masks: Count | Auto
    time_width: Fraction


class ScheduleSettings(Settings):
    name: Literal["CosineAnnealing", "NoamAnnealing"]
    warmup_steps: Count | Auto
    min_lr: NonNegative


class OptimSettings(Settings):
    SECTION = "model.optim"
    name: Literal["adamw", "muon", "auto"]
    lr: Positive | Auto
    betas: tuple[BelowOne, BelowOne]
    weight_decay: NonNegative | Auto
    sched: ScheduleSettings

    @field_validator("lr")
    @classmethod
    def _is_no_noam_scale(cls, lr: float | Auto) -> float | Auto:
        if lr != "auto" and lr >= 0.5:
            raise ValueError("should be the real peak rate, such as 1e-3, not NeMo's Noam scale")
        return lr


class ModelSettings(Settings):
    SECTION = "model"
    size: Annotated[str, Unkeyed()]
    published_only: Annotated[bool, Unkeyed()]
    head: Literal["auto", "ctc", "transducer"]
    preprocessor: PreprocessorSettings
    encoder: EncoderSettings
    spec_augment: SpecAugmentSettings
    optim: OptimSettings


class TrainerSettings(Settings):
    SECTION = "trainer"
    max_steps: PositiveInt | Auto
    # It enters the key as the steps that it comes to.
    max_epochs: Annotated[Positive | None, Unkeyed()]
    val_check_interval: PositiveInt | Auto
    gradient_clip_val: NonNegative
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"]
    early_stopping_patience: PositiveInt | None
    freeze_encoder_steps: Count | Auto
    lora_rank: Count | Auto
    freeze_batch_norm: StrictBool | Auto
    compare_with_start: StrictBool | Auto
    freeze_layers: Count | Auto
    interctc_weight: BelowOne | Auto
    feature_mean: Number | None
    fast_cpu_layers: StrictBool
    compile: Annotated[StrictBool | Auto, Unkeyed()]
    recompute_activations: Annotated[StrictBool | Auto, Unkeyed()]
    accelerator: Annotated[Literal["auto", "cpu", "gpu", "cuda"], Unkeyed()]
    devices: Annotated[PositiveInt | Literal["auto", -1], Unkeyed()]
    num_nodes: Annotated[PositiveInt, Unkeyed()]
    hang_minutes: Annotated[Positive, Unkeyed()]
    threads: Annotated[PositiveInt | Auto, Unkeyed()]
    log_every_n_steps: Annotated[PositiveInt, Unkeyed()]
    wandb_project: Annotated[str | None, Unkeyed()]
    mlflow_experiment: Annotated[str | None, Unkeyed()]

    @field_validator("precision", mode="before")
    @classmethod
    def _accept_short_names(cls, value: object) -> object:
        return {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}.get(str(value), value)

    def keyed(self) -> dict[str, Any]:
        """With what batch norm normalises by in training, which no setting changes."""
        return super().keyed() | {"norm_statistics": "running"}


class BatchSettings(Settings):
    SECTION = "batch"
    seconds: Positive | Auto
    scale: Annotated[Positive, Unkeyed()]
    buckets: PositiveInt
    device_seconds: Annotated[Positive | Auto, Unkeyed()]
    workers: Annotated[Count | Auto, Unkeyed()]


class AugmentSettings(Settings):
    SECTION = "augment"
    speeds: Annotated[list[Annotated[Positive, Field(ge=0.5, le=2)]], Field(min_length=1)] | Auto
    max_delay_seconds: Fraction
    gain_db: Range
    noise_manifest: Annotated[UserPath | None, Unkeyed()]
    noise_probability: Fraction
    noise_snr_db: Range
    telephone_probability: Fraction
    unmasked_steps: Count | Auto
    distortion: Annotated[NonNegative, Field(le=3)] | Auto


class DistillationSettings(Settings):
    layer: PositiveInt | Auto
    width: PositiveInt
    weight: Positive


class CheckpointSettings(Settings):
    average_best: PositiveInt
    every_n_steps: Annotated[PositiveInt | None, Unkeyed()]
    every_n_minutes: Annotated[Positive | None, Unkeyed()]
    keep_last: Annotated[PositiveInt, Unkeyed()]


@dataclass(frozen=True, order=True)
class SearchValues:
    """What dev chooses for a search."""

    lm_weight: float
    insertion_bonus: float
    beam_size: int
    boost_weight: float | None = None
    """Of the phrases that have none of their own. None is for no boosting at all."""

    def as_settings(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


_AUTO_BEAMS = [16, 48, 128]
# Riva's defaults for what its flashlight decoder looks at in each frame.
RIVA_PRUNING = {"beam_size_token": 16, "beam_threshold": 20.0}


@dataclass(frozen=True)
class Chunking:
    chunk_seconds: float
    overlap_seconds: float
    cut_at_pauses: bool


@dataclass(frozen=True)
class Window:
    """A streaming server runs the model on each chunk with this much audio on either side."""

    chunk_ms: int
    padding_ms: int


class DecodingSettings(Settings):
    SECTION = "decoding"
    strategy: Literal["greedy", "beam_lm", "riva"]
    head: Literal["auto", "ctc", "transducer"]
    lm_weight: Annotated[list[NonNegative], Field(min_length=1), OneOrMany]
    insertion_bonus: Annotated[list[Number], Field(min_length=1), OneOrMany]
    beam_size: BeamSize | Annotated[list[BeamSize], Field(min_length=1)] | Auto
    tuning_seconds: Positive
    # An evaluation's key has the phrases themselves, with their weights.
    boost: Annotated[UserPath | None, Unkeyed()]
    boost_weight: Annotated[Annotated[NonNegative, Field(le=HIGHEST_WEIGHT)] | Auto, Unkeyed()]
    streaming: StrictBool
    lookahead_ms: Count | None
    max_seconds: Positive | None
    chunk_seconds: Annotated[Number, Field(ge=2), Unkeyed()]
    overlap_seconds: Annotated[NonNegative, Unkeyed()]
    cut_at_pauses: Annotated[StrictBool, Unkeyed()]
    batch_seconds: Annotated[Positive, Unkeyed()]
    workers: Annotated[PositiveInt | Auto, Unkeyed()]
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), Unkeyed()]

    @model_validator(mode="after")
    def _chunks_move_on(self) -> Self:
        if self.overlap_seconds > self.chunk_seconds / 2:
            raise ValueError(
                f"overlap_seconds={self.overlap_seconds:g} should be at most half of "
                f"chunk_seconds={self.chunk_seconds:g}"
            )
        return self

    @property
    def uses_lm(self) -> bool:
        return self.strategy != "greedy"

    @property
    def beam_sizes(self) -> list[int]:
        if self.beam_size != "auto":
            return sorted(set(as_list(self.beam_size)))
        has_choice = self.uses_lm and len(self.lm_weight) * len(self.insertion_bonus) > 1
        return _AUTO_BEAMS if has_choice else _AUTO_BEAMS[:1]

    @property
    def is_tuned(self) -> bool:
        return self.uses_lm and len(self.weight_grid) * len(self.beam_sizes) > 1

    @property
    def weight_grid(self) -> list[SearchValues]:
        """Each pair of weights, with the narrowest beam."""
        if not self.uses_lm:
            return [SearchValues(0.0, 0.0, self.beam_sizes[-1])]
        pairs = product(self.lm_weight, self.insertion_bonus)
        return [SearchValues(*pair, self.beam_sizes[0]) for pair in pairs]

    @property
    def chunking(self) -> Chunking:
        return Chunking(self.chunk_seconds, self.overlap_seconds, self.cut_at_pauses)

    def keyed(self) -> dict[str, Any]:
        unused: tuple[str, ...] = ()
        if not self.uses_lm:
            unused = ("lm_weight", "insertion_bonus")
            unused += () if self.boost else ("beam_size", "tuning_seconds")
        return {name: value for name, value in super().keyed().items() if name not in unused}
