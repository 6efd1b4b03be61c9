"""One module a command, each with `add_arguments(parser)` and `execute(arguments) -> Outcome`."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Outcome:
    json: dict[str, Any]
    """Printed under `--json`."""
    exit_status: int = 0
