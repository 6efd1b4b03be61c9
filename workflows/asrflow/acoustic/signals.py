"""Turning the signals that end a job into a request to stop at the next step."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from asrflow.base.signals import WARNING_SIGNALS, handling

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, *WARNING_SIGNALS)

# One Ctrl-C can arrive twice: from the terminal, and passed on by the parent.
_ECHO_SECONDS = 2.0


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self._first_heard = 0.0

    def listen(self) -> None:
        """Take the signals back from whoever has taken them since `stop_requests`."""
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, lambda heard, _: self.hear(heard))

    def hear(self, number: int) -> None:
        if not self.signal_number:
            self.signal_number, self._first_heard = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_heard > _ECHO_SECONDS:
            raise KeyboardInterrupt


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    request = StopRequest()
    with handling(STOP_SIGNALS, request.hear):
        yield request
