"""The settings in which a sweep's trials differ, read from their overrides."""

from collections.abc import Iterable, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from asrflow.store.changes import format_value


def settings_of(overrides: Sequence[str]) -> dict[str, Any]:
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return {override.key_or_group: override.value() for override in parsed}


def differing_keys(trials: Iterable[dict[str, Any]]) -> list[str]:
    all_settings = list(trials)
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    return [key for key in keys if len({repr(each.get(key)) for each in all_settings}) > 1]


def describe_settings(overrides: Sequence[str], keys: Sequence[str]) -> str:
    settings = settings_of(overrides)
    return " ".join(f"{key}={format_value(settings.get(key))}" for key in keys or settings)
