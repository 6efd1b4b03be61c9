"""The `lm` section of the config."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from asrflow.base.settings import (
    Auto,
    Count,
    OneOrMany,
    PositiveInt,
    Settings,
    Unkeyed,
    UserPath,
)


class LmSettings(Settings):
    text: Annotated[list[UserPath], OneOrMany, Unkeyed()]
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
