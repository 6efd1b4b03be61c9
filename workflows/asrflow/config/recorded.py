"""The config in an artifact's record, read by a release that may have more settings."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from asrflow.base.settings import Settings
from asrflow.config.compose import default_values
from asrflow.config.schema import Config
from asrflow.store.artifact import Artifact

_defaults = cache(default_values)


def recorded_values(artifact: Artifact) -> dict[str, Any]:
    """Values for `typed_config`. A setting added since takes the value of the earlier behaviour."""
    return _completed(Config, artifact.record["config"], ())


def _completed(
    section: type[Settings], recorded: Mapping[str, Any], path: tuple[str, ...]
) -> dict[str, Any]:
    values, recorded = {}, {**section.earlier_behaviours(), **recorded}
    for name, field in section.model_fields.items():
        kind = field.annotation
        if isinstance(kind, type) and issubclass(kind, Settings):
            values[name] = _completed(kind, recorded.get(name, {}), (*path, name))
        elif name in recorded:
            values[name] = recorded[name]
        else:
            values[name] = _default((*path, name))
    return values


def _default(path: tuple[str, ...]) -> Any:
    """Only a setting that is in no key can be new without a mark, so any value will do."""
    value: Any = _defaults()
    for name in path:
        value = value[name]
    return value


def fix_auto_values(values: dict[str, Any], resolved: Mapping[str, Any]) -> None:
    """Replace each `auto` by what it came to at the time, since the recipe may have changed."""
    for name in values.keys() & resolved.keys():
        if isinstance(values[name], dict) and isinstance(resolved[name], dict):
            fix_auto_values(values[name], resolved[name])
        elif values[name] == "auto":
            values[name] = resolved[name]
