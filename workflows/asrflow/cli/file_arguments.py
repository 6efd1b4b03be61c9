"""For the commands that take both files and KEY=VALUE settings."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_SETTING = re.compile(r"[+~]*[a-z_][a-z0-9_.]*=")


def files_and_overrides(words: Sequence[str]) -> tuple[list[Path], list[str]]:
    """A word that looks like a setting is one, unless a file has that name."""
    overrides = [word for word in words if _SETTING.match(word) and not os.path.lexists(word)]
    return [Path(word) for word in words if word not in overrides], overrides
