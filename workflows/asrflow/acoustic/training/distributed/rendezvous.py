"""torch's key-value store, in which the processes and ranks of one launch meet."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from asrflow.acoustic.training.distributed.environment import Place, master_address
from asrflow.base.errors import AsrflowError, UserError, first_line

RENDEZVOUS_SECONDS = 300
POLL_SECONDS = 0.1
SECONDS_TO_LEAVE = 15
_VARIABLE = "ASRFLOW_STORE"


class LaunchStore:
    """One connection: to a `TCPStore`, or with no port to a `FileStore` at the path `host`."""

    def __init__(
        self, host: str, port: int | None = None, prefix: str = "", serves: bool = False
    ) -> None:
        import torch.distributed as dist

        if port is None:
            store = dist.FileStore(host)
        else:
            timeout = timedelta(seconds=RENDEZVOUS_SECONDS)
            store = dist.TCPStore(host, port, None, serves, timeout, wait_for_workers=False)
            port = store.port
        self._store, self._host, self._port, self.prefix = store, host, port, prefix

    @classmethod
    def of_launch(cls, place: Place) -> "LaunchStore":
        """For a process that torchrun or srun has started."""
        env, (host, port) = os.environ, master_address(place)
        by_torchrun = env.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        try:
            store = cls(host, port, serves=place.index == 0 and not by_torchrun)
        except RuntimeError as error:
            raise UserError(
                "this command was started as several processes, and the one on "
                f"{socket.gethostname()} cannot meet the others at {host}:{port} "
                f"({first_line(error)}). Set MASTER_ADDR to the first node's address, and "
                "MASTER_PORT to a port that is free there."
            ) from error
        # Two Slurm jobs may come to one port. torchrun's store outlives a restart, and a command.
        store.prefix = f"asrflow/{env.get('TORCHELASTIC_RESTART_COUNT', env.get('SLURM_JOB_ID'))}/"
        store.prefix += f"{store.add(f'commands/{place.index}')}/"
        return store

    @classmethod
    def inherited(cls) -> "LaunchStore":
        return cls(*json.loads(os.environ[_VARIABLE]))

    @property
    def environment(self) -> dict[str, str]:
        """What a child needs for `inherited`."""
        return os.environ | {_VARIABLE: json.dumps([self._host, self._port, self.prefix])}

    def add(self, key: str, amount: int = 1) -> int:
        return int(self._store.add(self.prefix + key, amount))

    def post(self, key: str, value: Any) -> None:
        """Add to the key's list."""
        self._store.append(self.prefix + key, f"{json.dumps(value)}\n")

    def posted(self, key: str) -> list[Any]:
        if not self._store.check([self.prefix + key]):
            return []
        return [*map(json.loads, self._store.get(self.prefix + key).splitlines())]

    def for_process_group(self, ranks: int) -> Any:
        """Waits for the other ranks, whose imports a cold file server makes slow."""
        import torch.distributed as dist

        self.add("ranks")
        _wait(lambda: self.add("ranks", 0) == ranks, RENDEZVOUS_SECONDS)
        return dist.PrefixStore(f"{self.prefix}group", self._store)

    @contextmanager
    def explaining_its_loss(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise AsrflowError(
                f"{socket.gethostname()} lost contact with the job's store at {self._host} "
                f"({first_line(error)})."
            ) from error

    @contextmanager
    def joined_by(
        self, others: int, gives_up: Callable[[], bool] = lambda: False
    ) -> Iterator[None]:
        """The first process's side: wait for the others, and let them go after the block."""
        try:
            _wait(lambda: self.add("present", 0) >= others or gives_up(), RENDEZVOUS_SECONDS)
            if missing := others - self.add("present", 0):
                raise UserError(
                    f"{missing} of the {others} other processes of this launch did not come. All "
                    f"must run the same command, and reach {socket.gethostname()} within "
                    f"{RENDEZVOUS_SECONDS} s: if that name does not resolve, set MASTER_ADDR to "
                    "its address."
                )
            yield
        finally:
            # The store may end with this process, and nobody is to take that for a failure.
            with suppress(RuntimeError):
                self.post("dismissed", True)
                _wait(lambda: self.add("present", 0) == 0, SECONDS_TO_LEAVE)


def _wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
