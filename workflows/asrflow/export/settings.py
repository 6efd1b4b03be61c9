"""Typed settings of the export."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from asrflow.base.settings import NonNegative, Number, PositiveInt, Settings, Unkeyed, UserPath


class FlashlightSettings(Settings):
    lm_weight: NonNegative
    word_insertion_score: Number
    beam_size: PositiveInt


class ExportSettings(Settings):
    # Attention masks need Trilu, which came with 14; PyTorch's tracing exporter ends at 20.
    opset: Annotated[int, Field(strict=True, ge=14, le=20)]
    tolerance: NonNegative
    check_rows: PositiveInt
    language_code: str
    decoder: Literal["auto", "flashlight", "greedy"]
    word_arpa: Annotated[UserPath | None, Unkeyed()]
    flashlight: FlashlightSettings

    @field_validator("language_code")
    @classmethod
    def _is_a_language_tag(cls, code: str) -> str:
        if not re.fullmatch(r"[A-Za-z]{2,8}(-[A-Za-z0-9]{1,8})*", code):
            raise ValueError("should be auto, or a language tag such as de-DE")
        return code
