"""The ranks that this process starts on its own node, through torch's elastic launcher."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asrflow.acoustic.training.distributed.environment import Place
from asrflow.acoustic.training.distributed.store import LaunchStore, Report
from asrflow.acoustic.training.run_folder import runs_folder
from asrflow.base.parallel import usable_cores
from asrflow.base.signals import STOP_SIGNALS, StopRequest, describe_exit

_RANK_MODULE = "asrflow.acoustic.training.distributed.rank_main"
_SECONDS_TO_LEAVE = 15


@dataclass(frozen=True)
class Order:
    """What the first process asks of all. Anyone may write to a store, so it holds no path."""

    run: str | None
    """A run's key, or None to test a sum over the ranks."""
    ranks_each: int
    hang_seconds: float


class LocalRanks:
    """With no `place`, this process starts none, but its signals still reach the others'."""

    def __init__(self, store: LaunchStore, root: Path, place: Place | None) -> None:
        self._store, self._root, self._place = store, root, place
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._ended: set[int] = set()
        self._signals_posted, self._has_signalled = 0, False

    def start(self, order: Order) -> None:
        from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes

        if (place := self._place) is None:
            return
        each = order.ranks_each
        task = [str(runs_folder(self._root) / Path(order.run).name)] if order.run else []
        arguments = ("-P", "-m", _RANK_MODULE, str(os.getpid()), str(order.hang_seconds), *task)
        environments = {}
        for index in range(each):
            own = {
                "RANK": place.index * each + index,
                "WORLD_SIZE": place.count * each,
                "LOCAL_RANK": place.local_index * each + index,
                "LOCAL_WORLD_SIZE": place.count_on_node * each,
                "ASRFLOW_RANK_CORES": max(1, _cores(place) // each),
            }
            environments[index] = self._store.environment | {k: str(v) for k, v in own.items()}
            self._store.set_pulse(own["RANK"], socket.gethostname())
        # On the main thread it would take the signals, and kill ranks that are still saving.
        logging.getLogger("torch.distributed.elastic.multiprocessing.api").setLevel(logging.ERROR)
        with ThreadPoolExecutor(1) as thread:
            self._context = thread.submit(
                start_processes, "asrflow", sys.executable, dict.fromkeys(environments, arguments),
                environments, DefaultLogsSpecs(log_dir=os.devnull),
            ).result()  # fmt: skip
        # Its own `wait` would end the others at one rank's death, before that can be reported.
        for index, handler in self._context.subprocess_handlers.items():
            self._processes[place.index * each + index] = handler.proc

    def tend(self, stop: StopRequest) -> None:
        """Share this process's signals, pass on anybody's, and report the ranks that have died."""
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
                if -status in STOP_SIGNALS:
                    self._store.report(Report(rank, "stopped", number=-status))
                else:
                    self._store.report(Report(rank, "died", describe_exit(status), -status))

    def end(self, gently: bool = False) -> None:
        """Leave no process behind. Ranks that have done their work get time to exit."""
        deadline = time.monotonic() + _SECONDS_TO_LEAVE * gently
        processes, self._processes = self._processes.values(), {}
        try:
            for process in processes:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(deadline - time.monotonic())
        finally:
            for process in processes:
                # The group holds the rank's loader workers, even once the rank has gone.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            if processes:
                self._context.close(signal.SIGKILL, _SECONDS_TO_LEAVE)


def _cores(place: Place) -> int:
    """This process's share, whether or not srun has bound each task to cores of its own."""
    if granted := os.environ.get("SLURM_CPUS_ON_NODE"):
        return min(int(granted) // place.count_on_node, usable_cores())
    return usable_cores() // place.count_on_node
