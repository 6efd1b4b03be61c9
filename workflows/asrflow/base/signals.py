"""The signals that end a job, and taking them over for a while."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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
        self.signal_number = 0
        self._first_received = 0.0

    def listen(self) -> None:
        """Take the signals back from whoever has taken them since `stop_requests`."""
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, lambda received, _: self.receive(received))

    def receive(self, number: int) -> None:
        if not self.signal_number:
            self.signal_number, self._first_received = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_received > _ECHO_SECONDS:
            raise KeyboardInterrupt


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    request = StopRequest()
    with handling(STOP_SIGNALS, request.receive):
        yield request
