"""The ranks that one process of a launch starts on its own node."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from asrflow.acoustic.training.distributed.environment import Place, launched_process
from asrflow.acoustic.training.distributed.rendezvous import POLL_SECONDS, LaunchStore
from asrflow.acoustic.training.run_folder import runs_folder
from asrflow.base.errors import AsrflowError
from asrflow.base.parallel import usable_cores
from asrflow.base.signals import STOP_SIGNALS, StopRequest, describe_exit, stop_requests

# How a rank may end, from the likeliest cause of a job's end to the least. `stopped` and `saved`
# follow a signal: before training had begun, or with a checkpoint. A rank is `cut off` where an
# exchange fails or times out, and NCCL has it `aborted` then.
OUTCOMES = ("died", "error", "crash", "stopped", "aborted", "cut off", "saved", "finished")
_RANK_MODULE = "asrflow.acoustic.training.distributed.rank_main"


@dataclass(frozen=True)
class Order:
    """What the first process asks of all. Anyone may write to a store, so it holds no path."""

    run: str | None
    """A run's key, or None to test a sum over the ranks."""
    processes: int
    ranks_each: int
    hang_seconds: float


@dataclass(frozen=True)
class Report:
    rank: int
    outcome: str
    text: str = ""
    number: int = 0
    """The signal, or the exit status that an `error` asks for."""
    host: str = field(default_factory=socket.gethostname)


class LocalRanks:
    """With no `place`, this process starts none, but its signals still reach the others'."""

    def __init__(self, store: LaunchStore, root: Path, place: Place | None) -> None:
        self._store, self._root, self._place = store, root, place
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._ended: set[int] = set()
        self._signals_posted, self._has_signalled = 0, False

    def tend(self, stop: StopRequest) -> None:
        """Start them once ordered, pass on any process's signal, and report those that end."""
        if self._place and not self._processes and (orders := self._store.posted("order")):
            self._start(Order(**orders[0]), self._place)
        for number in stop.received[self._signals_posted :]:
            self._store.post("signals", number)
            self._signals_posted += 1
        if self._processes and not self._has_signalled:
            for number in self._store.posted("signals")[:1]:
                self._has_signalled = True
                for process in self._processes.values():
                    process.send_signal(number)
        for rank, process in self._processes.items():
            if rank not in self._ended and (status := process.poll()) is not None:
                self._ended.add(rank)
                self._store.post("reports", asdict(_report_of_exit(rank, status)))
                self._store.post("exited", rank)

    def close(self) -> None:
        for process in self._processes.values():
            # The group holds the rank's loader workers, even once the rank has gone.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        for process in self._processes.values():
            with suppress(subprocess.TimeoutExpired):  # one that hangs in a driver cannot die
                process.communicate(timeout=5)

    def _start(self, order: Order, place: Place) -> None:
        each = order.ranks_each
        task = [str(runs_folder(self._root) / Path(order.run).name)] if order.run else []
        for index in range(each):
            own = {
                "RANK": place.index * each + index,
                "WORLD_SIZE": place.count * each,
                "LOCAL_RANK": place.local_index * each + index,
                "LOCAL_WORLD_SIZE": place.count_on_node * each,
                "ASRFLOW_RANK_CORES": max(1, _cores(place) // each),
            }
            self._processes[own["RANK"]] = subprocess.Popen(
                [sys.executable, "-P", "-m", _RANK_MODULE, str(order.hang_seconds), *task],
                env=self._store.environment | {name: str(value) for name, value in own.items()},
                stdin=subprocess.PIPE,
                start_new_session=True,
            )


def serve(store: LaunchStore, root: Path, place: Place) -> None:
    """Run ranks for the first process, until that lets this one go.

    It returns even after a failure, or a launcher would kill the first before that can report.
    """
    local = LocalRanks(store, root, place)
    with stop_requests() as stop, store.explaining_its_loss(), closing(local):
        store.add("present")
        while not store.posted("dismissed"):
            local.tend(stop)
            time.sleep(2 * POLL_SECONDS)
        with suppress(RuntimeError):
            store.add("present", -1)


def _report_of_exit(rank: int, status: int) -> Report:
    if -status in STOP_SIGNALS:
        return Report(rank, "stopped", number=-status)
    return Report(rank, "aborted" if -status == signal.SIGABRT else "died", describe_exit(status))


def _cores(place: Place) -> int:
    """This process's share, whether or not srun has bound each task to cores of its own."""
    if granted := os.environ.get("SLURM_CPUS_ON_NODE"):
        return min(int(granted) // place.count_on_node, usable_cores())
    return usable_cores() // place.count_on_node


if __name__ == "__main__":  # a task of the srun that `launch` has called
    try:
        serve(LaunchStore.inherited(), Path(sys.argv[1]), launched_process() or Place())
    except AsrflowError as failure:
        sys.exit(f"error: {failure}")
