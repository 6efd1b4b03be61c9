"""The config in a record, and what a later command changes of it."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from asrflow.base.settings import Settings, dotted_items
from asrflow.config.compose import file_values, shipped_values
from asrflow.config.schema import Config, typed_config


def recorded_values(config: Mapping[str, Any], *keyed: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a recorded config, for `typed_config`.

    Each `auto` takes the value that it has in the `keyed` settings of a record, since the rules
    may have changed.
    """
    values = copy.deepcopy(dict(config))
    for settings in keyed:
        if values["init_from"] and "model" in settings:
            # That encoder is the parent's, and may have values that no setting can hold.
            settings = {**settings, "model": {**settings["model"], "encoder": {}}}
        _pin_auto(Config, values, settings)
    return values


def _pin_auto(section: type[Settings], values: dict[str, Any], keyed: Mapping[str, Any]) -> None:
    keyed = {**section.unkeyed_values(), **keyed}
    for name in section.model_fields.keys() & keyed.keys():
        kind = section.model_fields[name].annotation
        if isinstance(kind, type) and issubclass(kind, Settings):
            _pin_auto(kind, values[name], keyed[name])
        elif values[name] == "auto":
            values[name] = keyed[name]


def overlaid(config: Config, other: Config, keys: Sequence[str]) -> Config:
    """`config` with the other's values for these dotted keys."""
    values, wanted = config.model_dump(mode="json"), other.model_dump(mode="json")
    for key in keys:
        _copy_value(key.split("."), wanted, values)
    return typed_config(values)


def _copy_value(path: Sequence[str], source: dict[str, Any], target: dict[str, Any]) -> None:
    name, *rest = path
    if rest and isinstance(source.get(name), dict) and isinstance(target.get(name), dict):
        _copy_value(rest, source[name], target[name])
    elif name in source:
        target[name] = source[name]


def edited_keys(recorded: Config, asked: Config) -> list[str]:
    """The settings to which `conf/` has given another value since the record was made."""
    then, now = file_values(recorded), file_values(asked)
    shipped, theirs, ours = (
        dict(dotted_items(values))
        for values in (shipped_values(), recorded.settings(), asked.settings())
    )
    return sorted(
        key
        for key in now.keys() & then.keys()
        if now[key] != then[key] and ours.get(key) != theirs.get(key)
        # A default that has become `auto` since is nobody's edit.
        if not now[key] == shipped.get(key) == "auto"
    )
