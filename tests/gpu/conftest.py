import os

from tests.gpu.simulated_cuda import BACKEND_VARIABLE

# torch cannot give the simulated GPUs back, so their tests have a process to themselves.
_ELSEWHERE = ["test_simulated.py", "test_gpu_check.py"]
collect_ignore = _ELSEWHERE if BACKEND_VARIABLE in os.environ else ["on_device"]
