"""Typed settings of the export."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, field_validator

from asrflow.base.settings import (
    AddedLater,
    Auto,
    NonNegative,
    Number,
    PositiveInt,
    Settings,
    Unkeyed,
    UserPath,
)

# NVIDIA's values for its English Conformer-CTC.
UNTUNED = {"lm_weight": 0.8, "word_insertion_score": 1.0, "beam_size": 32}


class FlashlightSettings(Settings):
    lm_weight: NonNegative | Auto
    word_insertion_score: Number | Auto
    beam_size: PositiveInt | Auto


class ExportSettings(Settings):
    # Attention masks need Trilu, which came with 14; PyTorch's tracing exporter ends at 20.
    opset: Annotated[int, Field(strict=True, ge=14, le=20)]
    tolerance: NonNegative
    check_rows: PositiveInt
    language_code: str
    decoder: Literal["auto", "flashlight", "greedy"]
    word_arpa: Annotated[UserPath | None, Unkeyed()]
    flashlight: FlashlightSettings
    precision: Annotated[Literal["auto", "fp16", "fp32"], AddedLater("auto")]
    streaming_seconds: Annotated[NonNegative, AddedLater(60.0)]
    written_form: Annotated[StrictBool | Auto, AddedLater("auto")]

    @classmethod
    def from_earlier_release(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Before there was `auto`, NVIDIA's values stood in every config, chosen or not."""
        completed = super().from_earlier_release(values)
        if "precision" not in values and isinstance(given := values.get("flashlight"), dict):
            completed["flashlight"] = {
                name: "auto" if value == UNTUNED.get(name) else value
                for name, value in given.items()
            }
        return completed

    @field_validator("language_code")
    @classmethod
    def _is_a_language_tag(cls, code: str) -> str:
        if not re.fullmatch(r"[A-Za-z]{2,8}(-[A-Za-z0-9]{1,8})*", code):
            raise ValueError("should be auto, or a language tag such as de-DE")
        return code
