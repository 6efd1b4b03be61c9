"""The ranks that this process starts on its own node."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from asrflow.acoustic.training.distributed.link import Link, Report
from asrflow.base.parallel import usable_cores
from asrflow.base.signals import STOP_SIGNALS, describe_exit

RANK_MODULE = "asrflow.acoustic.training.distributed.rank_main"
_SECONDS_TO_LEAVE = 30


@dataclass(frozen=True)
class _RankProcess:
    number: int
    process: subprocess.Popen[bytes]
    link: Link

    def report(self) -> Report | None:
        # Loader workers inherit the link, so only the process itself tells of its death.
        status = self.process.poll()
        if message := self.link.receive():
            return Report(**message)
        if status is None:
            return None
        if -status in STOP_SIGNALS:
            return Report(self.number, "stopped", number=-status)
        return Report(self.number, "died", describe_exit(status))


class LocalRanks:
    def __init__(self) -> None:
        self._ranks: list[_RankProcess] = []
        self._reports: dict[int, Report] = {}

    def start(self, job_file: str, environments: Sequence[dict[str, str]]) -> None:
        for own in environments:
            # torchrun's store and port serve the processes that it launched, not these ranks.
            env = {k: v for k, v in os.environ.items() if not k.startswith("TORCHELASTIC_")} | own
            env["ASRFLOW_RANK_CORES"] = str(_cores(len(environments), int(own["LOCAL_WORLD_SIZE"])))
            ours, theirs = socket.socketpair()
            with theirs:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", RANK_MODULE, job_file, str(theirs.fileno())],
                    env=env,
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    # A group of its own, so that one kill reaches its loader workers too.
                    start_new_session=True,
                )
            self._ranks.append(_RankProcess(int(own["RANK"]), process, Link(ours)))

    def new_reports(self) -> list[Report]:
        waiting = (rank for rank in self._ranks if rank.number not in self._reports)
        reports = [report for rank in waiting if (report := rank.report())]
        self._reports |= {report.rank: report for report in reports}
        return reports

    def send_signal(self, number: int) -> None:
        for rank in self._ranks:
            rank.process.send_signal(number)

    def end(self, gently: bool = False) -> None:
        """Leave no process behind. Ranks that have done their work get time to exit."""
        for rank in self._ranks:
            with suppress(subprocess.TimeoutExpired):
                rank.process.wait(_SECONDS_TO_LEAVE if gently else 0)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(rank.process.pid, signal.SIGKILL)
        for rank in self._ranks:
            rank.process.wait()
            rank.link.close()
        self._ranks, self._reports = [], {}


def _cores(ranks_here: int, ranks_on_node: int) -> int:
    """One rank's share, whether or not srun has bound each task to cores of its own."""
    agents_on_node = ranks_on_node // ranks_here
    granted = os.environ.get("SLURM_CPUS_ON_NODE")
    on_node = min(int(granted), usable_cores() * agents_on_node) if granted else usable_cores()
    return max(1, on_node // ranks_on_node)
