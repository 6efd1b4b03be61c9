import subprocess
import sys

import pytest

from tests.conftest import REPOSITORY
from tests.gpu.simulated_cuda import environment, torch_libraries

pytestmark = pytest.mark.skipif(
    (torch_libraries() / "libtorch_cuda.so").exists(),
    reason="needs a CPU build of torch; with this one, run `make gpu-check`",
)


def on_simulated_gpus(scratch, *arguments):
    command, env = [sys.executable, *arguments], environment(scratch)
    done = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_cuda_branches(tmp_path):
    on_simulated_gpus(tmp_path, "-m", "pytest", "tests/gpu", f"--basetemp={tmp_path / 'tests'}")


@pytest.mark.acceptance
def test_the_gpu_check_at_a_small_size(tmp_path):
    options = ("--small", "--minutes=90", f"--output={tmp_path}")
    on_simulated_gpus(tmp_path, "-m", "benchmarks.gpu_check", *options)
    assert "| ranks | all GPUs together have the losses of one | passed |" in (
        tmp_path / "page.md"
    ).read_text(encoding="utf-8")
