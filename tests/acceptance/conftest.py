import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def asrflow(tmp_path):
    """In a process of its own, which may take 8 GB.

    ASRFLOW_TEST_PARAKEET_WORKSPACE may name a workspace, which then keeps the results.
    """

    def run(*words):
        root = os.environ.get("ASRFLOW_TEST_PARAKEET_WORKSPACE", tmp_path / "workspace")
        command = [sys.executable, "-m", "asrflow", *words, f"root={root}", "--json"]
        with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE) as process:
            output, (_, status, used) = process.stdout.read(), os.wait4(process.pid, 0)
        print(f"{used.ru_maxrss / 1e6:.2f} GB, {used.ru_utime + used.ru_stime:.0f} CPU s")
        assert status == 0
        assert used.ru_maxrss < 8e6
        return json.loads(output)

    return run
