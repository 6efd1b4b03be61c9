"""JSON messages between the processes of one job, and the report with which a rank ends."""

import json
import socket
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Literal

Message = dict[str, Any]
_LONGEST_MESSAGE = 1 << 20


@dataclass(frozen=True)
class Report:
    """How one rank ended."""

    rank: int
    outcome: Literal["finished", "saved", "stopped", "error", "crash", "died"]
    """`saved` and `stopped` follow a signal: with a checkpoint, or before training had begun."""
    text: str = ""
    number: int = 0
    """The signal, or the exit status that an `error` asks for."""


class Link:
    """One end of a connection. A process that has gone shows as `closed`, not as an error."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(True)
        self._connection = Connection(connected.detach())

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def send(self, **message: Any) -> None:
        with suppress(OSError):
            self._connection.send_bytes(json.dumps(message).encode())

    def receive(self, seconds: float = 0) -> Message | None:
        """The next message, if one comes in this time."""
        try:
            if self._connection.poll(seconds):
                return dict(json.loads(self._connection.recv_bytes(_LONGEST_MESSAGE)))
        except (EOFError, OSError, ValueError, TypeError):
            self.close()
        return None

    def close(self) -> None:
        self._connection.close()
