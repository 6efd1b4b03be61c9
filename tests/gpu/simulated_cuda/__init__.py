"""Two simulated GPUs for a torch that is built for the CPU. To run any Python command on them:

    python -m tests.gpu.simulated_cuda -m asrflow train trainer.max_steps=20

Tensors say that they are on `cuda` and compute on the CPU, so autocast, loss scaling and every
`cuda` branch run as they are. There are no kernels, streams, NCCL or Triton.
"""

import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

BACKEND_VARIABLE = "ASRFLOW_TEST_CUDA_BACKEND"
_HERE = Path(__file__).resolve().parent


def torch_libraries():
    return Path(find_spec("torch").origin).with_name("lib")


def environment(scratch):
    """With these variables, a Python and all those that it starts have the GPUs."""
    libraries, backend = torch_libraries(), Path(scratch, "backend.so")
    command = [
        "g++", "-std=c++20", "-shared", "-fPIC", f"-I{libraries.with_name('include')}",
        _HERE / "backend.cpp", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lc10", "-ltorch_cpu",
        "-o", backend,
    ]  # fmt: skip
    subprocess.run(command, check=True)
    path = [_HERE / "site", _HERE.parents[2], *filter(None, [os.environ.get("PYTHONPATH")])]
    added = {BACKEND_VARIABLE: str(backend), "PYTHONPATH": os.pathsep.join(map(str, path))}
    return os.environ | added
