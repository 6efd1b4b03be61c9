"""The `lm` and `decoding` sections of the config."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, field_validator, model_validator

from asrflow.base.settings import (
    Auto,
    Count,
    NonNegative,
    Number,
    Positive,
    PositiveInt,
    Settings,
    Unkeyed,
    UserPath,
)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


_OneOrMany = BeforeValidator(_as_list)


class LmSettings(Settings):
    text: Annotated[list[UserPath], _OneOrMany, Unkeyed()]
    token_order: Annotated[PositiveInt, Field(ge=2, le=10)]
    # KenLM, which reads the word model in Riva, is built for orders up to 6.
    word_order: Annotated[PositiveInt, Field(ge=2, le=6)]
    prune: Auto | list[Count]
    # Both estimators give the same model.
    estimator: Annotated[Literal["auto", "builtin", "lmplz"], Unkeyed()]
    lmplz_from_characters: Annotated[Count, Unkeyed()]

    @field_validator("prune")
    @classmethod
    def _keeps_every_context(cls, prune: Auto | list[int]) -> Auto | list[int]:
        if prune != "auto" and (prune[:1] != [0] or prune != sorted(prune)):
            raise ValueError("should start with 0 and never fall, as in [0,0,1]")
        return prune


class DecodingSettings(Settings):
    strategy: Literal["greedy", "beam_lm"]
    lm_weight: Annotated[list[NonNegative], Field(min_length=1), _OneOrMany]
    insertion_bonus: Annotated[list[Number], Field(min_length=1), _OneOrMany]
    beam_size: Annotated[PositiveInt, Field(le=1024)]
    tuning_seconds: Positive
    chunk_seconds: Annotated[Number, Field(ge=2), Unkeyed()]
    overlap_seconds: Annotated[NonNegative, Unkeyed()]
    cut_at_pauses: Annotated[StrictBool, Unkeyed()]
    batch_seconds: Annotated[Positive, Unkeyed()]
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
        return self.strategy == "beam_lm"

    @property
    def is_tuned(self) -> bool:
        return len(self.lm_weight) > 1 or len(self.insertion_bonus) > 1

    def keyed(self) -> dict[str, Any]:
        return super().keyed() if self.uses_lm else {"strategy": self.strategy}
