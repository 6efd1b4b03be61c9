"""Ways to watch the processes that run a training job."""

import json
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.waiting import wait_until

ASRFLOW = [sys.executable, "-m", "asrflow"]
TORCHRUN = [
    sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1",
    "--master-addr=127.0.0.1",
]  # fmt: skip


class Notes:
    """What the watched processes have written down."""

    def __init__(self, folder):
        self.folder = folder

    def having(self, field):
        lines = (line for file in self.folder.glob("*.jsonl") for line in file.open())
        notes = (json.loads(line) for line in lines if line.endswith("\n"))
        return sorted((note for note in notes if field in note), key=lambda note: note["rank"])

    def waiting(self, count):
        """The process numbers, once this many processes wait."""
        wait_until(lambda: len(self.having("waiting")) >= count)
        return [note["waiting"] for note in self.having("waiting")]


def watch(monkeypatch, folder, ranks=(), hold_at=None, saving_seconds=0.3, only_max_steps=None):
    """Watch the processes started from now on.

    `ranks` names a stand-in loop for each rank: in every run, or in those of `only_max_steps`.
    """
    folder.mkdir(parents=True)
    plan = {
        "notes": str(folder),
        "ranks": ranks,
        "hold_at": hold_at,
        "saving_seconds": saving_seconds,
        "only_max_steps": only_max_steps,
    }
    monkeypatch.setenv("ASRFLOW_TEST_PLAN", json.dumps(plan))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("cluster_site")), prepend=":")
    return Notes(folder)


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def started(*command, env=None):
    process = subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    with process:
        try:
            yield process
        finally:
            process.kill()
