"""The `align`, `label` and `audit` sections of the config."""

import os
from typing import Annotated

from pydantic import AfterValidator, Field

from asrflow.base.settings import (
    Auto,
    Count,
    Fraction,
    NonNegative,
    Number,
    OneOrMany,
    Settings,
    Unkeyed,
    UserPath,
    absolute,
)


def _absolute_if_there(word: str) -> str:
    """Any other word may be a REF."""
    return str(absolute(word)) if word and os.path.lexists(absolute(word)) else word


_PathOrRef = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_absolute_if_there)]
Paths = Annotated[list[_PathOrRef], OneOrMany, Unkeyed()]


class AlignSettings(Settings):
    paths: Paths
    min_duration: NonNegative
    max_duration: Annotated[Number, Field(ge=2, le=120)]
    min_score: Fraction


class LabelSettings(Settings):
    paths: Paths
    min_duration: NonNegative
    max_duration: Annotated[Number, Field(ge=2, le=30)]
    min_score: Fraction | Auto


class AuditSettings(Settings):
    paths: Paths
    min_score: Fraction | Auto
    corrections: Annotated[list[UserPath], OneOrMany, Unkeyed()]
    page_rows: Annotated[Count, Field(le=1000)]
