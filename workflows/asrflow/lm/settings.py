"""The `lm` section of the config."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_serializer, model_validator

from asrflow.base.settings import (
    Auto,
    Count,
    OneOrMany,
    Positive,
    PositiveInt,
    Settings,
    Unkeyed,
    UserPath,
)


class LmText(Settings):
    """One file of sentences. With no weight it is given, and recorded, as a bare path."""

    path: UserPath
    weight: Positive | None

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        if isinstance(given, str | os.PathLike):
            given = {"path": given}
        if not isinstance(given, dict):
            raise ValueError("should be a path, or a mapping with `path` and `weight`")
        return {"weight": None, **given}

    @model_serializer
    def _as_given(self) -> str | dict[str, Any]:
        path = str(self.path)
        return path if self.weight is None else {"path": path, "weight": self.weight}


class LmSettings(Settings):
    SECTION = "lm"
    text: Annotated[list[LmText], OneOrMany, Unkeyed()]
    train_weight: Positive | None
    pool: StrictBool
    arpa: Annotated[UserPath | None, Unkeyed()]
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

    @model_validator(mode="after")
    def _weights_need_models_to_mix(self) -> Self:
        if self.pool and self.has_weights:
            raise ValueError("pool=true counts every sentence alike, so it takes no weights")
        return self

    @property
    def has_weights(self) -> bool:
        return any([self.train_weight, *(text.weight for text in self.text)])
