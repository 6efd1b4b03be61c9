"""The base of all typed settings, and the rules for what enters an artifact's key."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from asrflow.base.migrate import ADDED

Auto = Literal["auto"]

# Strict, so that `true` is never taken for 1.
Count = Annotated[int, Field(strict=True, ge=0)]
PositiveInt = Annotated[int, Field(strict=True, gt=0)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


# Absolute at once, so that a recorded config means the same from any folder.
UserPath = Annotated[Path, AfterValidator(absolute)]


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


OneOrMany = BeforeValidator(as_list)


@dataclass(frozen=True)
class Unkeyed:
    """Marks a setting that stays out of keys: how work is carried out, or where a file lies."""


class Settings(BaseModel):
    """One section of the config. Fields have no defaults: those stand in `conf/`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    SECTION: ClassVar[str | None] = None
    """Its name in the table of settings that stay out of keys at one value, `migrate.ADDED`."""

    @classmethod
    def unkeyed_values(cls) -> dict[str, Any]:
        return ADDED[cls.SECTION] if cls.SECTION else {}

    def keyed(self) -> dict[str, Any]:
        """The settings that decide a stage's result, as JSON values."""
        dumped = self.model_dump(mode="json")
        kept = {}
        for name, field in type(self).model_fields.items():
            if Unkeyed() in field.metadata or (name, dumped[name]) in self.unkeyed_values().items():
                continue
            value = getattr(self, name)
            if isinstance(value, list) and value and isinstance(value[0], Settings):
                dumped[name] = [item.keyed() for item in value]
            kept[name] = value.keyed() if isinstance(value, Settings) else dumped[name]
        return kept


@dataclass(frozen=True)
class Choice:
    """The value that an `auto` setting was given, and one line that says why."""

    key: str
    value: Any
    reason: str


def dotted_items(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of a nested mapping, under the keys that overrides use."""
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from dotted_items(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
