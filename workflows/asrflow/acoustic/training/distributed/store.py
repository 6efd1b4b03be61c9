"""torch's key-value store, in which the processes and ranks of one launch meet."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any, Literal

from asrflow.base.errors import AsrflowError, first_line

MEETING_SECONDS = 300
POLL_SECONDS = 0.1
_VARIABLE = "ASRFLOW_STORE"


@dataclass(frozen=True)
class Report:
    """How one rank ended."""

    rank: int
    outcome: Literal["finished", "saved", "stopped", "error", "crash", "died"]
    """`saved` and `stopped` follow a signal: with a checkpoint, or before training had begun."""
    text: str = ""
    number: int = 0
    """The signal, or the exit status that an `error` asks for."""


class LaunchStore:
    """One connection: to a `TCPStore`, or with no port to a `FileStore` at the path `place`."""

    def __init__(
        self, place: str, port: int | None = None, prefix: str = "", serves: bool = False
    ) -> None:
        import torch.distributed as dist

        if port is None:
            store = dist.FileStore(place)
        else:
            timeout = timedelta(seconds=MEETING_SECONDS)
            store = dist.TCPStore(place, port, None, serves, timeout, wait_for_workers=False)
            port = store.port
        self._store, self._place, self._port, self.prefix = store, place, port, prefix

    @classmethod
    def inherited(cls) -> "LaunchStore | None":
        return cls(*json.loads(os.environ[_VARIABLE])) if _VARIABLE in os.environ else None

    @property
    def environment(self) -> dict[str, str]:
        """What a child needs for `inherited`."""
        return {_VARIABLE: json.dumps([self._place, self._port, self.prefix])}

    @contextmanager
    def explaining_its_loss(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise AsrflowError(
                f"{socket.gethostname()} lost contact with the job's store at {self._place} "
                f"({first_line(error)})."
            ) from error

    def for_process_group(self) -> Any:
        import torch.distributed as dist

        return dist.PrefixStore(f"{self.prefix}group", self._store)

    def add(self, key: str, amount: int = 1) -> int:
        return int(self._store.add(self.prefix + key, amount))

    def post(self, key: str, value: Any) -> None:
        """Add to the key's list."""
        self._store.append(self.prefix + key, f"{json.dumps(value)}\n")

    def posted(self, key: str) -> list[Any]:
        if not self._store.check([self.prefix + key]):
            return []
        return [*map(json.loads, self._store.get(self.prefix + key).splitlines())]

    def report(self, report: Report) -> None:
        self.post("reports", asdict(report))

    def reports(self) -> dict[int, Report]:
        """Each rank's first."""
        return {each["rank"]: Report(**each) for each in reversed(self.posted("reports"))}

    def set_pulse(self, rank: int, host: str, beats: int = 0, exchanges: int = 0) -> None:
        self._store.set(f"{self.prefix}pulse/{rank}", json.dumps([host, beats, exchanges]))

    def pulses(self, ranks: int) -> list[tuple[str, int, int]]:
        keys = [f"{self.prefix}pulse/{rank}" for rank in range(ranks)]
        return [tuple(json.loads(value)) for value in self._store.multi_get(keys)]
