"""The config in an artifact's record, read by a release that may have more settings."""

import copy
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

from asrflow.base.settings import Settings
from asrflow.config.compose import shipped_values
from asrflow.config.schema import Config


def recorded_values(config: Mapping[str, Any], *keyed: Mapping[str, Any]) -> dict[str, Any]:
    """A recorded config for `typed_config`. A setting added since takes its earlier behaviour.

    Each `auto` takes the value that it has in the `keyed` settings of a record, since the rules
    may have changed.
    """
    values = _completed(Config, copy.deepcopy(config), ())
    for settings in keyed:
        if values["init_from"] and "model" in settings:
            # That encoder is the parent's, and may have values that no setting can hold.
            settings = {**settings, "model": {**settings["model"], "encoder": {}}}
        _pin_auto(Config, values, settings)
    return values


def _sections(section: type[Settings]) -> dict[str, type[Settings]]:
    kinds = {name: field.annotation for name, field in section.model_fields.items()}
    return {n: k for n, k in kinds.items() if isinstance(k, type) and issubclass(k, Settings)}


def _completed(
    section: type[Settings], recorded: Mapping[str, Any], path: tuple[str, ...]
) -> dict[str, Any]:
    values, recorded, sections = {}, section.from_earlier_release(recorded), _sections(section)
    for name in section.model_fields:
        if name in sections:
            values[name] = _completed(sections[name], recorded.get(name, {}), (*path, name))
        elif name in recorded:
            values[name] = recorded[name]
        else:
            # Only a setting that is in no key can be new without a mark, so any value will do.
            values[name] = copy.deepcopy(reduce(getitem, (*path, name), shipped_values()))
    return values


def _pin_auto(section: type[Settings], values: dict[str, Any], keyed: Mapping[str, Any]) -> None:
    # A setting that came to its earlier behaviour is left out of the key.
    keyed, sections = {**section.earlier_behaviours(), **keyed}, _sections(section)
    for name in values.keys() & keyed.keys():
        if name in sections:
            _pin_auto(sections[name], values[name], keyed[name])
        elif values[name] == "auto":
            values[name] = keyed[name]
