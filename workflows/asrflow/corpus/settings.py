"""The `corpus` and `shard` sections of the config."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, field_validator, model_validator

from asrflow.base.parallel import usable_cores
from asrflow.base.settings import (
    Auto,
    Fraction,
    NonNegative,
    OneOrMany,
    Positive,
    PositiveInt,
    Settings,
    Unkeyed,
    UserPath,
    as_list,
)
from asrflow.base.urls import is_url, public, with_secrets_set_aside

Format = Literal[
    "nemo", "commonvoice", "mls", "voxpopuli", "librispeech", "ljspeech", "kaldi", "lhotse",
    "table", "excel", "parquet", "audiofolder", "fleurs", "clips", "subtitles", "stm",
    "textgrid", "elan",
]  # fmt: skip
Name = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
CheckLevel = Literal["full", "header"]
PARENT_DOMAIN = "parent_domain"


class Source(Settings):
    """One manifest or corpus folder. A bare path leaves every other field null."""

    SECTION = "source"
    path: UserPath
    format: Format | None
    name: Name | None
    weight: Positive | None
    audio_root: UserPath | None
    encoding: str | None
    tiers: Annotated[list[Name], Field(min_length=1), OneOrMany] | None
    text: dict[str, Any] | None
    """Those settings of `text` in which it differs from the rest of the corpus."""
    ref: Annotated[Annotated[str, Field(coerce_numbers_to_str=True)] | None, Unkeyed()]
    """An artifact in place of a path. The merge stage puts its manifest into `path`."""
    url: str | None
    """In place of a path, and given as one. A scan puts its copy into `path`."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        if isinstance(given, str | int | os.PathLike):
            given = {"path": str(given)}
        if not isinstance(given, dict):
            raise ValueError("should be a path, or a mapping with `path`")
        if is_url(url := given.get("url") or given.get("path")):
            given = {**given, "path": os.devnull, "url": with_secrets_set_aside(str(url))}
        if given.get("ref") is not None:
            if given.get("path", os.devnull) != os.devnull:
                raise ValueError("should have `path` or `ref`, not both")
            given = {**given, "path": os.devnull}
        if given.get("path") == "":
            raise ValueError("should be a path, and is empty")
        return {**{name: None for name in cls.model_fields if name != "path"}, **given}

    def language(self, default: str | None) -> str | None:
        return (self.text or {}).get("language", default)

    @field_validator("encoding")
    @classmethod
    def _names_a_codec(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError as error:
            raise ValueError("should be a text encoding, such as cp1252 or shift_jis") from error
        return encoding


Sources = Annotated[list[Source], OneOrMany]


def is_of_parent_domain(source_name: str | None) -> bool:
    """The rows of `parent_domain.train` join the corpus under names that start so."""
    return (source_name or "").startswith(f"{PARENT_DOMAIN}/")


class ParentDomainSettings(Settings):
    """Speech of the kind that a fine-tuned model's parent knew."""

    train: Sources
    share: Annotated[Positive, Field(lt=1)]
    test: Sources


class CorpusSettings(Settings):
    SECTION = "corpus"
    train: Sources
    dev: Sources
    test: Sources
    check: CheckLevel
    duration_tolerance: NonNegative
    max_bad_fraction: Fraction
    allow_commands: StrictBool
    min_duration: Annotated[NonNegative, BeforeValidator(lambda low: 0 if low is None else low)]
    max_duration: Positive | None
    min_chars_per_second: NonNegative | None
    max_chars_per_second: Positive | None
    drop_duplicates: StrictBool
    dev_fraction: Annotated[Positive, Field(le=0.5)]
    dev_max_hours: Positive
    test_fraction: Annotated[NonNegative, Field(le=0.5)]
    test_max_hours: Positive
    workers: Annotated[PositiveInt | Auto, Unkeyed()]

    @property
    def worker_count(self) -> int:
        return usable_cores() if self.workers == "auto" else self.workers

    @model_validator(mode="before")
    @classmethod
    def _paths_are_set(cls, given: Any) -> Any:
        sources = as_list(given.get("train")) if isinstance(given, dict) else []
        if any(isinstance(source, dict) and source.get("path", "") is None for source in sources):
            raise ValueError("a source's path is null. An experiment preset needs data_dir=FOLDER")
        return given

    @model_validator(mode="after")
    def _limits_leave_room(self) -> Self:
        for limit in ("duration", "chars_per_second"):
            low, high = getattr(self, f"min_{limit}"), getattr(self, f"max_{limit}")
            if low is not None and high is not None and low > high:
                raise ValueError(f"min_{limit}={low} should not be above max_{limit}={high}")
        return self

    @property
    def is_empty(self) -> bool:
        return not (self.train or self.dev or self.test)


class ShardSettings(Settings):
    SECTION = "shard"
    enabled: Annotated[StrictBool, Unkeyed()]
    rows_per_shard: PositiveInt
    url: str | None

    @field_validator("url")
    @classmethod
    def _is_a_bucket(cls, url: str | None) -> str | None:
        if url and (not is_url(url) or url.startswith("http") or public(url) != url):
            raise ValueError("should be a folder in a bucket, such as s3://speech/shards")
        return url and url.rstrip("/")
