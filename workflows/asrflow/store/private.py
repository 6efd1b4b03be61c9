"""The part of a shared artifact's record that names this machine, and so stays in the workspace."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from asrflow.base.files import read_json, write_json

FOLDER = ".private"
_PARTS = ("created", "config", "hardware", "metrics")
Record = dict[str, Any]


def place_of(artifact: Path) -> Path:
    return artifact.parent.parent / FOLDER / artifact.parent.name / f"{artifact.name}.json"


def set_aside(artifact: Path, record: Record) -> Record:
    """The record without its config, its host, and the metrics that are paths."""
    write_json(place_of(artifact), {name: record[name] for name in _PARTS})
    metrics = record["metrics"].items()
    return record | {
        "config": {},
        "hardware": {name: value for name, value in record["hardware"].items() if name != "host"},
        "metrics": {k: v for k, v in metrics if not (isinstance(v, str) and os.path.isabs(v))},
    }


def joined(artifact: Path, record: Record) -> Record:
    """The whole record, where the artifact lies in the workspace that made it."""
    if not record["config"]:
        with suppress(OSError, ValueError):
            if (part := read_json(place_of(artifact)))["created"] == record["created"]:
                return record | part
    return record
