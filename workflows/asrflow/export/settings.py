"""Typed settings of the export."""

import re
from typing import Annotated, Literal

from pydantic import Field, StrictBool, field_validator

from asrflow.base.settings import (
    Auto,
    NonNegative,
    Number,
    PositiveInt,
    Settings,
)

# NVIDIA's values for its English Conformer-CTC.
UNTUNED = {"lm_weight": 0.8, "word_insertion_score": 1.0, "beam_size": 32}


class FlashlightSettings(Settings):
    lm_weight: NonNegative | Auto
    word_insertion_score: Number | Auto
    beam_size: PositiveInt | Auto


class ExportSettings(Settings):
    SECTION = "export"
    # Attention masks need Trilu, which came with 14; PyTorch's tracing exporter ends at 20.
    opset: Annotated[int, Field(strict=True, ge=14, le=20)]
    tolerance: NonNegative
    check_rows: PositiveInt
    language_code: str
    decoder: Literal["auto", "flashlight", "greedy"]
    flashlight: FlashlightSettings
    precision: Literal["auto", "fp16", "fp32"]
    streaming_seconds: NonNegative
    written_form: StrictBool | Auto

    @field_validator("language_code")
    @classmethod
    def _is_a_language_tag(cls, code: str) -> str:
        if not re.fullmatch(r"[A-Za-z]{2,8}(-[A-Za-z0-9]{1,8})*", code):
            raise ValueError("should be auto, or a language tag such as de-DE")
        return code
