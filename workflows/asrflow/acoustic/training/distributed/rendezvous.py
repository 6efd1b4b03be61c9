"""How the processes of one launch find each other.

Each is an agent: it starts the ranks of its node or device. The first also runs the stages, and
leaves its address in the workspace. That needs no agreed port and no node name that resolves, and
shows at once whether every node sees the workspace.
"""

import json
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from asrflow.acoustic.training.distributed.environment import LaunchedProcess, launched_process
from asrflow.acoustic.training.distributed.link import Link
from asrflow.acoustic.training.distributed.local_ranks import LocalRanks
from asrflow.acoustic.training.run_folder import runs_folder
from asrflow.base.console import note
from asrflow.base.errors import UserError
from asrflow.base.files import read_json, replacing
from asrflow.base.signals import STOP_SIGNALS, handling

TIMEOUT_SECONDS = 300
POLL_SECONDS = 0.1
LOOPBACK = "127.0.0.1"
_GREETING_SECONDS = 10


@dataclass(frozen=True)
class Agent:
    """A process that can start ranks, with a free port for the case that it starts rank 0."""

    index: int
    node: int
    host: str
    port: int
    link: Link | None = None
    """None for the first process itself."""

    @classmethod
    def here(cls, index: int = 0, node: int = 0) -> "Agent":
        with socket.create_server((LOOPBACK, 0)) as probe:
            return cls(index, node, socket.gethostname(), probe.getsockname()[1])


class Rendezvous:
    """The first process's side: wait for the other agents, and let them go on `close`."""

    def __init__(self, address_file: Path, on_one_node: bool) -> None:
        self.agents: list[Agent] = []
        self._address_file = address_file
        self._token = secrets.token_hex(16)
        host = LOOPBACK if on_one_node else os.environ.get("MASTER_ADDR", socket.gethostname())
        self._server = socket.create_server((host if host == LOOPBACK else "", 0), backlog=1024)
        self._server.settimeout(POLL_SECONDS)
        address = {"host": host, "port": self._server.getsockname()[1], "token": self._token}
        with replacing(address_file) as scratch:
            scratch.touch(mode=0o600)
            scratch.write_text(json.dumps(address))

    def _admit(self) -> None:
        """Take in one agent, if one is waiting."""
        with suppress(TimeoutError):
            link = Link(self._server.accept()[0])
            hello = link.receive(_GREETING_SECONDS) or {}
            if hello.get("token") != self._token:
                link.close()
                return
            link.send(welcome=True)
            self.agents.append(Agent(**hello["agent"] | {"link": link}))

    def wait_for(self, count: int, gives_up: Callable[[], bool] = lambda: False) -> bool:
        """Whether this many agents came in time."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while len(self.agents) < count and time.monotonic() < deadline and not gives_up():
            self._admit()
        return len(self.agents) >= count

    def close(self) -> None:
        self._server.close()
        self._address_file.unlink(missing_ok=True)
        for agent in self.agents:
            if agent.link:
                agent.link.send(dismissed=True)
                agent.link.close()


def address_file_of(root: Path, launch_name: str) -> Path:
    return runs_folder(root) / ".launch" / f"{launch_name}.json"


def serve_as_agent(address_file: Path, process: LaunchedProcess | None) -> int:
    """Run ranks for the first process, until it dismisses this one. Returns an exit status."""
    first = _join(
        address_file, Agent.here(process.index, process.node) if process else Agent.here()
    )
    ranks = LocalRanks()
    signals: list[int] = []
    try:
        with handling(STOP_SIGNALS, signals.append):
            while not first.closed:
                order = first.receive(POLL_SECONDS) or {}
                if "dismissed" in order:
                    # Even after a failure: a launcher would kill the first before it can report.
                    return 0
                if "start" in order:
                    ranks.start(**order["start"])
                elif "signal" in order:
                    ranks.send_signal(order["signal"])
                elif "end" in order:
                    ranks.end(**order["end"])
                for report in ranks.new_reports():
                    first.send(report=asdict(report))
                while signals:
                    first.send(signal=signals.pop(0))
    finally:
        ranks.end()
    note(f"error: {socket.gethostname()} lost contact with the job's first process.")
    return 1


def _join(address_file: Path, agent: Agent) -> Link:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        # The file may be absent yet, or be left from a launch that was killed.
        with suppress(OSError):
            os.listdir(address_file.parent)  # makes NFS forget that the file was absent
            address = read_json(address_file)
            link = Link(socket.create_connection((address["host"], address["port"]), 10))
            link.send(token=address["token"], agent=asdict(agent))
            if link.receive(deadline - time.monotonic()):
                return link
            link.close()
        time.sleep(2 * POLL_SECONDS)
    raise not_heard_from("the first", address_file)


def not_heard_from(whom: str, address_file: Path) -> UserError:
    return UserError(
        f"this command was started as several processes, and the one on {socket.gethostname()} "
        f"has not heard from {whom} in {TIMEOUT_SECONDS} s. All must have the same arguments and "
        f"see the same {address_file.parents[2]}. If the first node's name does not resolve, set "
        "MASTER_ADDR to its address."
    )


if __name__ == "__main__":
    raise SystemExit(serve_as_agent(Path(sys.argv[1]), launched_process()))
