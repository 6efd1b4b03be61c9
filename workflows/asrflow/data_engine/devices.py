"""Sharing tasks among devices, with one process for each. Run as a module, it is that process."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from asrflow.acoustic.decoding.batching import OnProgress
from asrflow.acoustic.logs import library_logs_to
from asrflow.base.errors import AsrflowError
from asrflow.base.parallel import on_replicas, usable_cores
from asrflow.base.signals import STOP_SIGNALS, describe_exit, die_with_parent
from asrflow.data_engine.records import InputAudio, Segment, Worker

Task = Sequence[InputAudio]
Found = list[list[Segment]]


@dataclass(frozen=True)
class Workers:
    start: Callable[[str], Worker]
    """Loads the model onto a device. It is pickled."""
    devices: Sequence[str]
    log: Path

    def carry_out(
        self, tasks: Sequence[Task], on_progress: OnProgress, keep: Callable[[Task, Found], None]
    ) -> None:
        """`keep` is given each task with its result as it finishes, from any thread."""

        def work(worker: Worker, task: Task) -> None:
            reported: list[float] = []

            def report(seconds: float) -> None:
                reported.append(seconds)
                on_progress(seconds)

            keep(task, worker(task, report))
            report(
                max(seconds_of(task) - sum(reported), 0)
            )  # The pauses, which no model was run on.

        if len(devices := self.devices[: len(tasks)]) == 1:
            with library_logs_to(self.log):
                list(on_replicas([self.start(devices[0])], work, tasks))
            return
        with ExitStack() as stack:
            processes = [_Process(self, device, stack) for device in devices]
            # The longest are taken first, so that no device is left with one at the end.
            list(
                on_replicas(
                    processes, work, sorted(tasks, key=seconds_of, reverse=True), stack.close
                )
            )


def seconds_of(task: Task) -> float:
    return sum(each.seconds for each in task)


class _Process:
    """A worker in a process of its own. Not forked: a fork cannot use a GPU that its parent has."""

    def __init__(self, workers: Workers, device: str, stack: ExitStack) -> None:
        self._device, (self._link, theirs) = device, Pipe()
        threads = {"OMP_NUM_THREADS": str(max(1, usable_cores() // len(workers.devices)))}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={**threads, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            )
        stack.enter_context(self._process)
        stack.callback(self._process.kill)
        self._link.send((workers.start, device, workers.log))

    def __call__(self, task: Task, on_progress: OnProgress) -> Found:
        try:
            self._link.send(task)
            while isinstance(message := self._link.recv(), float):
                on_progress(message)
        except (EOFError, ConnectionError):
            raise AsrflowError(
                f"the process on {self._device} {describe_exit(self._process.wait())}. Run the "
                "command again, perhaps with a lower decoding.batch_seconds; finished work is kept."
            ) from None
        if isinstance(message, AsrflowError):
            raise message
        return message


def _serve(link: Connection) -> None:
    """Sends for each task its progress, and then its result or the error."""
    die_with_parent(sys.stdin.fileno())
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    start, device, log = link.recv()
    load = cache(start)
    with library_logs_to(log):
        while task := link.recv():
            try:
                link.send(load(device)(task, lambda seconds: link.send(float(seconds))))
            except AsrflowError as error:
                link.send(error)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
