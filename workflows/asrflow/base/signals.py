"""The signals that end a job, taking them over for a while, and how a process ends."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from asrflow.base.errors import AsrflowError

# What `sbatch --signal` and submitit send before the time limit.
WARNING_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, *WARNING_SIGNALS)

# One Ctrl-C can arrive twice: from the terminal, and passed on by the parent.
_ECHO_SECONDS = 2.0


class Interrupted(AsrflowError):
    """A signal ended the work; in training, after a checkpoint was written."""

    def __init__(self, message: str, signal_number: int) -> None:
        name = signal.Signals(signal_number).name
        super().__init__(message or f"stopped by {name}. The same command carries on.")
        self.signal_number = signal_number
        self.exit_status = 128 + signal_number

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.signal_number)


class Stalled(AsrflowError):
    """A rank hung in a run that had got further, so it is worth starting again."""

    exit_status = os.EX_TEMPFAIL


def interrupt(number: int) -> NoReturn:
    """A signal handler for the stages around training, which start again where they stopped."""
    raise Interrupted("", number)


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int], object]) -> Iterator[None]:
    """Call `handler` for these signals within the block. Only the main thread may ask for that."""
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    earlier = {n: signal.signal(n, lambda number, _: handler(number)) for n in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


class StopRequest:
    """Asks work to stop at its next safe point. A second Ctrl-C does not wait for that."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._first_received = 0.0

    @property
    def signal_number(self) -> int:
        """The first that came, or 0."""
        return self.received[0] if self.received else 0

    def receive(self, number: int) -> None:
        if not self.received:
            self._first_received = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_received > _ECHO_SECONDS:
            raise KeyboardInterrupt
        self.received.append(number)


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    request = StopRequest()
    with handling(STOP_SIGNALS, request.receive):
        yield request


def die_with_parent(descriptor: int) -> None:
    """End this process, and the group that it leads, once its parent has gone, by `kill -9` too.

    `descriptor` is a pipe or socket whose other end the parent holds open and never writes to.
    """

    def wait_and_die() -> None:
        with suppress(ConnectionError):
            os.read(descriptor, 1)
        kill = os.killpg if os.getpgrp() == os.getpid() else os.kill
        kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait_and_die, daemon=True).start()


def describe_exit(status: int) -> str:
    """A `Popen.returncode` in words, to follow the name of the process."""
    if status >= 0:
        return f"exited with status {status}"
    hint = ", which often means that memory ran out" if -status == signal.SIGKILL else ""
    return f"was killed by signal {-status} ({signal.strsignal(-status)}){hint}"
