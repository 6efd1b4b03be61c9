"""Turning the signals that end a job into a request to stop at the next step."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)

# One Ctrl-C can arrive twice: from the terminal, and passed on by the parent.
_ECHO_SECONDS = 2.0


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self._first_heard = 0.0

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, self._hear)

    def _hear(self, number: int, _frame: object) -> None:
        if not self.signal_number:
            self.signal_number, self._first_heard = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_heard > _ECHO_SECONDS:
            raise KeyboardInterrupt


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    earlier = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    request = StopRequest()
    request.listen()
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            if handler is not None and handler != signal.getsignal(number):
                signal.signal(number, handler)
