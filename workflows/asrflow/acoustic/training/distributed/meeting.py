"""How the processes that torchrun or srun has started meet, and what all but the first do."""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from asrflow.acoustic.training.distributed.environment import (
    Place,
    launched_process,
    master_address,
)
from asrflow.acoustic.training.distributed.local_ranks import LocalRanks, Order
from asrflow.acoustic.training.distributed.store import MEETING_SECONDS, POLL_SECONDS, LaunchStore
from asrflow.base.errors import AsrflowError, UserError, first_line
from asrflow.base.signals import stop_requests

_SECONDS_TO_LEAVE = 20


def connect(place: Place) -> LaunchStore:
    env, (host, port) = os.environ, master_address(place)
    by_torchrun = env.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    try:
        store = LaunchStore(host, port, serves=place.index == 0 and not by_torchrun)
    except RuntimeError as error:
        raise UserError(
            f"this command was started as several processes, and the one on {socket.gethostname()} "
            f"cannot meet the others at {host}:{port} ({first_line(error)}). Set MASTER_ADDR to "
            "the first node's address, and MASTER_PORT to a port that is free there."
        ) from error
    # Two Slurm jobs may come to one port. torchrun's store outlives a restart, and a command.
    store.prefix = f"asrflow/{env.get('TORCHELASTIC_RESTART_COUNT', env.get('SLURM_JOB_ID'))}/"
    store.prefix += f"{store.add(f'commands/{place.index}')}/"
    return store


@contextmanager
def joined_by(
    store: LaunchStore, others: int, gives_up: Callable[[], bool] = lambda: False
) -> Iterator[None]:
    """The first process's side: wait for the others, and let them go after the block."""
    try:
        _wait(lambda: store.add("present", 0) >= others or gives_up(), MEETING_SECONDS)
        if missing := others - store.add("present", 0):
            raise UserError(
                f"{missing} of the {others} other processes of this launch did not come. All must "
                f"run the same command, and reach {socket.gethostname()} within {MEETING_SECONDS} "
                "s: if that name does not resolve, set MASTER_ADDR to its address."
            )
        yield
    finally:
        # The store may end with this process, and nobody is to take that for a failure.
        with suppress(RuntimeError):
            store.post("dismissed", True)
            _wait(lambda: store.add("present", 0) == 0, _SECONDS_TO_LEAVE)


def serve(store: LaunchStore, root: Path, place: Place) -> None:
    """Run ranks for the first process, until that lets this one go.

    It returns even after a failure, or a launcher would kill the first before that can report.
    """
    local, is_started = LocalRanks(store, root, place), False
    try:
        with stop_requests() as stop, store.explaining_its_loss():
            store.add("present")
            while not store.posted("dismissed"):
                for order in [] if is_started else store.posted("order"):
                    local.start(Order(**order))
                    is_started = True
                local.tend(stop)
                for gently in store.posted("end gently"):
                    local.end(gently)
                time.sleep(2 * POLL_SECONDS)
        with suppress(RuntimeError):
            store.add("present", -1)
    finally:
        local.end()


def _wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":  # a task of the srun that `launch` has called
    inherited = LaunchStore.inherited()
    assert inherited is not None
    try:
        serve(inherited, Path(sys.argv[1]), launched_process() or Place())
    except AsrflowError as failure:
        sys.exit(f"error: {failure}")
