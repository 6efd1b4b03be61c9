"""The time and peak memory of a command, with all the processes that it starts."""

import os
import platform
import resource
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from asrflow.base.parallel import usable_cores

_SECONDS_BETWEEN_SAMPLES = 0.02
_SAMPLES_BETWEEN_LISTINGS = 5
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    """The most that the processes held at once. Pages that they share count once for each."""
    stdout: str

    @property
    def peak_mb(self) -> float:
        return self.peak_bytes / 1e6


def measure(
    command: Sequence[object], env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Measurement:
    """Run `command`, with `env` added to the environment. A failure ends the benchmark."""
    words = [str(word) for word in command]
    samples = [0]
    finished = threading.Event()
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        started = time.perf_counter()
        process = subprocess.Popen(
            words, stdout=out, stderr=err, cwd=cwd, env={**os.environ, **(env or {})}
        )
        sampler = threading.Thread(
            target=_sample, args=(psutil.Process(process.pid), samples, finished)
        )
        sampler.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        finally:
            finished.set()
            sampler.join()
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode:
            said = err.read()[-3000:].decode(errors="replace")
            raise SystemExit(f"{shlex.join(words)} ended with status {process.returncode}:\n{said}")
        # The kernel's own high-water mark catches a spike between two samples. A child inherits
        # this process's mark, so only a higher one says anything.
        if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            samples.append(usage.ru_maxrss * MAXRSS_UNIT)
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Measurement(seconds, cpu_seconds, max(samples), out.read().decode(errors="replace"))


def _sample(root: psutil.Process, samples: list[int], finished: threading.Event) -> None:
    tree = [root]
    while not finished.wait(_SECONDS_BETWEEN_SAMPLES):
        if len(samples) % _SAMPLES_BETWEEN_LISTINGS == 0:
            with suppress(psutil.Error):
                tree = [root, *root.children(recursive=True)]
        held = 0
        for process in tree:
            with suppress(psutil.Error):
                held += process.memory_info().rss
        samples.append(held)


def real_data() -> Path:
    default = Path(__file__).parents[2] / "shared" / "data"
    return Path(os.environ.get("ASRFLOW_TEST_DATA", default)).absolute()


def describe_machine() -> str:
    name = platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line for line in lines if line.startswith("model name")).partition(": ")[2]
    return f"{usable_cores()} cores, {name}"
