"""Watching the ranks of a job until all have ended, and saying why they did."""

import re
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from asrflow.acoustic.training.distributed.link import Report
from asrflow.acoustic.training.distributed.local_ranks import LocalRanks
from asrflow.acoustic.training.distributed.team import POLL_SECONDS, Member
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.signals import STOP_SIGNALS, WARNING_SIGNALS, Interrupted, handling

# After a failure, the time in which its real cause may still arrive from another node.
_GRACE_SECONDS = 1.0
# One Ctrl-C reaches every copy of the command. A later one means: do not wait for the checkpoint.
_ECHO_SECONDS = 2.0
_LOST_A_PEER = re.compile(r"by peer|gloo|nccl|Dist(Network|Store|Backend)Error", re.IGNORECASE)


@dataclass(frozen=True)
class Share:
    """A member of the job, and the environments of the ranks that it starts."""

    member: Member
    environments: list[dict[str, str]]

    @property
    def ranks(self) -> list[int]:
        return [int(environment["RANK"]) for environment in self.environments]


class Supervisor:
    def __init__(self, shares: Sequence[Share]) -> None:
        self._shares = shares
        self._links = [share.member.link for share in shares if share.member.link]
        self._hosts = {rank: share.member.host for share in shares for rank in share.ranks}
        self._local = LocalRanks()
        self._reports: dict[int, Report] = {}
        self._signals: list[int] = []
        self._first_heard = 0.0

    def run(self, job_file: Path) -> None:
        orderly = False
        with handling(STOP_SIGNALS, self._note_signal):
            try:
                for share in self._shares:
                    if link := share.member.link:
                        link.send(
                            start={"job_file": str(job_file), "environments": share.environments}
                        )
                    else:
                        self._local.start(str(job_file), share.environments)
                orderly = self._watch()
            finally:
                for link in self._links:
                    link.send(end={"gently": orderly})
                self._local.end(gently=orderly)
        self._raise_unless_finished()

    def _note_signal(self, number: int) -> None:
        if not self._signals:
            self._first_heard = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_heard > _ECHO_SECONDS:
            raise KeyboardInterrupt
        self._signals.append(number)

    def _watch(self) -> bool:
        """Returns whether every rank came to an orderly end."""
        passed_on = False
        deadline = float("inf")
        while len(self._reports) < len(self._hosts) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            for report in (*self._local.new_reports(), *self._remote_reports()):
                self._reports.setdefault(report.rank, report)
                if report.outcome not in ("finished", "saved"):
                    deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            if self._signals and not passed_on:
                passed_on = True
                self._local.send_signal(self._signals[0])
                for link in self._links:
                    link.send(signal=self._signals[0])
        return deadline == float("inf")

    def _remote_reports(self) -> list[Report]:
        reports = []
        for share in self._shares:
            if (link := share.member.link) is None:
                continue
            while message := link.receive():
                if "signal" in message:
                    self._note_signal(message["signal"])
                else:
                    reports.append(Report(**message["report"]))
            if link.closed:
                text = "was lost with the process that started it"
                reports += [Report(rank, "died", text) for rank in share.ranks]
        return reports

    def _raise_unless_finished(self) -> None:
        cause = min(self._reports.values(), key=_distance_from_cause)
        who = f"rank {cause.rank} on {self._hosts[cause.rank]}"
        match cause.outcome:
            case "died":
                raise AsrflowError(
                    f"{who} {cause.text}. The same command carries on from the last checkpoint."
                )
            case "error":
                kind = UserError if cause.number == UserError.exit_status else AsrflowError
                raise kind(f"{who}: {cause.text}")
            case "crash":
                raise AsrflowError(f"{who} failed:\n{cause.text.rstrip()}")
        if heard := [number for number in (cause.number, *self._signals) if number]:
            # Pre-emption sends SIGTERM first; the warning is what asks for a requeue.
            warnings = (number for number in heard if number in WARNING_SIGNALS)
            raise Interrupted(cause.text, next(warnings, heard[0]))


def _distance_from_cause(report: Report) -> int:
    """When one rank ends, the others fail on their connections to it."""
    last_line = report.text.rstrip().rpartition("\n")[2]
    is_echo = report.outcome == "crash" and _LOST_A_PEER.search(last_line)
    order = ("died", "error", "crash", "stopped", "echo", "saved", "finished")
    return order.index("echo" if is_echo else report.outcome)
