"""Sharing tasks among devices, with one process for each. Run as a module, it is that process."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from asrflow.acoustic.chatter import chatter_to
from asrflow.base.errors import AsrflowError
from asrflow.base.parallel import usable_cores
from asrflow.base.signals import STOP_SIGNALS, describe_exit, die_with_parent
from asrflow.data_engine.records import InputAudio, OnProgress, Segment, Worker

Task = list[InputAudio]
Done = tuple[Task, list[list[Segment]]]


@dataclass(frozen=True)
class Workers:
    start: Callable[[str], Worker]
    """Loads the model onto a device. It is pickled."""
    devices: Sequence[str]
    log: Path

    def carry_out(
        self, tasks: Sequence[Task], on_progress: OnProgress
    ) -> Generator[Done, None, None]:
        """Each task with its result, as it finishes."""
        if min(len(tasks), len(self.devices)) > 1:
            yield from self._in_processes(tasks, on_progress)
            return
        with chatter_to(self.log):
            worker = self.start(self.devices[0])
            yield from ((task, _run(worker, task, on_progress)) for task in tasks)

    def _in_processes(self, tasks: Sequence[Task], on_progress: OnProgress) -> Iterator[Done]:
        # The longest are taken first, so that no device is left with one at the end.
        waiting = sorted(tasks, key=lambda task: sum(each.seconds for each in task))
        with ExitStack() as stack:
            processes = {}
            for device in self.devices[: len(tasks)]:
                link, process = self._spawn(stack)
                processes[link] = device, process
                link.send((self.start, device, self.log))
            busy: dict[Any, Task | None] = dict.fromkeys(processes)
            while busy:
                link = wait(busy)[0]  # type: ignore[assignment]
                try:
                    message = link.recv()
                except (EOFError, ConnectionError):
                    device, process = processes[link]
                    raise AsrflowError(
                        f"the process on {device} {describe_exit(process.wait())}. Run the command "
                        "again, perhaps with a lower decoding.batch_seconds; finished work is kept."
                    ) from None
                if isinstance(message, AsrflowError):
                    raise message
                if isinstance(message, float):
                    on_progress(message)
                    continue
                if finished := busy.pop(link):
                    yield finished, message
                if waiting:
                    busy[link] = waiting.pop()
                    link.send(busy[link])

    def _spawn(self, stack: ExitStack) -> tuple[Connection, "subprocess.Popen[bytes]"]:
        """Not forked: a fork cannot use a GPU that its parent has used."""
        ours, theirs = Pipe()
        threads = {"OMP_NUM_THREADS": str(max(1, usable_cores() // len(self.devices)))}
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={**threads, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            )
        stack.enter_context(ours)
        stack.enter_context(process)
        stack.callback(process.kill)
        return ours, process


def _run(worker: Worker, task: Task, on_progress: OnProgress) -> list[list[Segment]]:
    unreported = sum(each.seconds for each in task)

    def report(seconds: float) -> None:
        nonlocal unreported
        unreported -= seconds
        on_progress(float(seconds))

    found = worker(task, report)
    report(max(unreported, 0))  # The pauses, which no model was run on.
    return found


def _serve(link: Connection) -> None:
    """Sends None when it is ready, then for each task its progress and its result."""
    die_with_parent(sys.stdin.fileno())
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    start, device, log = link.recv()
    try:
        with chatter_to(log):
            worker = start(device)
            link.send(None)
            while True:
                link.send(_run(worker, link.recv(), link.send))
    except AsrflowError as error:
        link.send(error)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
