"""What this machine's GPUs can do, as far as it can be told without using them."""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

# An estimate for Conformer-Large on an H100. With less, the GPU waits for the host's operators.
_SECONDS_FOR_A_GPU_AT_4X = 250


def gpus_fed_by(batch_seconds: float, subsampling_factor: int) -> int:
    """How many GPUs, over all nodes, a step of this much audio keeps busy. At least 1."""
    return max(1, int(batch_seconds / (_SECONDS_FOR_A_GPU_AT_4X * subsampling_factor / 4)))


def triton_obstacle() -> str | None:
    """Why Triton's kernels cannot run here: it compiles a launcher for each at its first use."""
    if find_spec("triton") is None:
        return "Triton is not installed"
    if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        return "there is no C compiler"
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Python's headers are not installed"
    return None
