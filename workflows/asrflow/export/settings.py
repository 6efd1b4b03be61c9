"""Typed settings of the export."""

import locale
import re
from typing import Annotated, Literal

from pydantic import Field, StrictBool, field_validator

from asrflow.base.settings import Auto, Choice, NonNegative, Number, PositiveInt, Settings

# NVIDIA's values for its English Conformer-CTC.
UNTUNED = {"lm_weight": 0.8, "word_insertion_score": 1.0, "beam_size": 32}
# Where NVIDIA's own models have another region than the locale's usual one.
_RIVA_CODES = {"ar": "ar-AR", "es": "es-US", "pt": "pt-BR"}
_KEY = "export.language_code"
UNKNOWN_LANGUAGE = Choice(_KEY, "en-US", "text.language is not set; this is only a placeholder")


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
    int8: StrictBool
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


def choose_language_code(language: str | None) -> Choice:
    """Riva's codes name a region, so a bare language gets its usual one: de becomes de-DE."""
    if not language:
        return UNKNOWN_LANGUAGE
    code = language.replace("_", "-")
    if "-" not in code:
        with_region = locale.normalize(code).partition(".")[0].partition("@")[0].replace("_", "-")
        code = _RIVA_CODES.get(code) or (with_region if with_region.startswith(code) else code)
    return Choice(_KEY, code, f"the language is {language}")
