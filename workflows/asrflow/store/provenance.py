"""The software and hardware behind an artifact."""

import os
import platform
import socket
import subprocess
from contextlib import suppress
from importlib import metadata
from typing import Any

import psutil

from asrflow.base.bundle import CHECKOUT
from asrflow.base.parallel import usable_cores

_PACKAGES = (
    "asrflow", "nemo_toolkit", "torch", "lightning", "lhotse", "sentencepiece", "tokenizers",
    "hydra-core", "numpy", "soundfile", "soxr", "onnx", "onnxruntime",
)  # fmt: skip


def _output_of(*command: str) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()


def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _git_state() -> dict[str, Any] | None:
    git = ("git", "--no-optional-locks", "-C", str(CHECKOUT or os.getcwd()))
    commit = _output_of(*git, "rev-parse", "HEAD")
    if commit is None:
        return None
    return {"commit": commit, "dirty": bool(_output_of(*git, "status", "--porcelain", "-uno"))}


def _processor() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as facts:
        for line in facts:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def describe_environment() -> dict[str, Any]:
    gpus = _output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader") or ""
    return {
        "packages": package_versions(),
        "git": _git_state(),
        "hardware": {
            "host": socket.gethostname(),
            "platform": platform.platform(),
            "processor": _processor(),
            "cores": usable_cores(),
            "memory_bytes": psutil.virtual_memory().total,
            "gpus": gpus.splitlines(),
        },
    }
