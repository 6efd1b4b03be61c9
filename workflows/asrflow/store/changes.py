"""How two records, or a record and a job, differ."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

ABSENT = "(none)"


@dataclass(frozen=True)
class Change:
    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.key}: {format_value(self.old, 12)} -> {format_value(self.new, 12)}"

    def about_content(self) -> str:
        """For digests, whose values say nothing to a reader."""
        if self.old == ABSENT:
            return f"{self.key} is new"
        return f"{self.key} is no longer read" if self.new == ABSENT else f"{self.key} changed"


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Change]:
    """The leaves that differ, under dotted keys."""
    # A record has been through JSON, where a tuple becomes a list.
    before, after = (dict(leaves(json.loads(json.dumps(dict(tree))))) for tree in (old, new))
    return [
        Change(key, before.get(key, ABSENT), after.get(key, ABSENT))
        for key in {**before, **after}
        if before.get(key, ABSENT) != after.get(key, ABSENT)
    ]


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of a nested mapping under dotted keys, also inside lists of mappings."""
    for name, value in tree.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def format_value(value: Any, digits: int = 4) -> str:
    """A setting or a metric as an override would spell it."""
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
    if isinstance(value, list | tuple):
        return f"[{','.join(format_value(item, digits) for item in value)}]"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
