"""What a command hands back to `main`."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Outcome:
    json: dict[str, Any]
    """Printed under `--json`."""
    exit_status: int = 0
