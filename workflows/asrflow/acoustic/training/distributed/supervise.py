"""Watching the ranks of a job until all have ended, and saying why they did."""

import re
import time
from collections.abc import Mapping

from asrflow.acoustic.training.distributed.link import Report
from asrflow.acoustic.training.distributed.local_ranks import LocalRanks
from asrflow.acoustic.training.distributed.rendezvous import POLL_SECONDS, Agent
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.signals import WARNING_SIGNALS, Interrupted, StopRequest, stop_requests

# After a failure, the time in which its real cause may still arrive from another node.
_GRACE_SECONDS = 1.0
_LOST_A_PEER = re.compile(r"by peer|gloo|nccl|Dist(Network|Store|Backend)Error", re.IGNORECASE)


class Supervisor:
    def __init__(self, environments: Mapping[Agent, list[dict[str, str]]]) -> None:
        """`environments` has, for each agent, those of the ranks that it starts."""
        self._environments = environments
        self._agent_of = {int(env["RANK"]): a for a, envs in environments.items() for env in envs}
        self._links = [agent.link for agent in environments if agent.link]
        self._local = LocalRanks()
        self._reports: dict[int, Report] = {}

    def run(self, folder: RunFolder) -> None:
        orderly, job_file = False, str(folder.job_file)
        with stop_requests() as stop:
            try:
                for agent, environments in self._environments.items():
                    if agent.link:
                        agent.link.send(start={"job_file": job_file, "environments": environments})
                    else:
                        self._local.start(job_file, environments)
                orderly = self._watch(stop)
            finally:
                for link in self._links:
                    link.send(end={"gently": orderly})
                self._local.end(gently=orderly)
        self._raise_unless_finished(stop)

    def _watch(self, stop: StopRequest) -> bool:
        """Returns whether every rank came to an orderly end."""
        passed_on = False
        deadline = float("inf")
        while len(self._reports) < len(self._agent_of) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            for report in (*self._local.new_reports(), *self._remote_reports(stop)):
                self._reports.setdefault(report.rank, report)
                if report.outcome not in ("finished", "saved"):
                    deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            if stop.received and not passed_on:
                passed_on = True
                self._local.send_signal(stop.signal_number)
                for link in self._links:
                    link.send(signal=stop.signal_number)
        return deadline == float("inf")

    def _remote_reports(self, stop: StopRequest) -> list[Report]:
        reports = []
        for link in self._links:
            while message := link.receive():
                if "signal" in message:
                    stop.receive(message["signal"])
                else:
                    reports.append(Report(**message["report"]))
        for rank, agent in self._agent_of.items():
            if agent.link and agent.link.closed:
                reports.append(Report(rank, "died", "was lost with the process that started it"))
        return reports

    def _raise_unless_finished(self, stop: StopRequest) -> None:
        cause = min(self._reports.values(), key=_distance_from_cause)
        who = f"rank {cause.rank} on {self._agent_of[cause.rank].host}"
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
        if signals := [number for number in (cause.number, *stop.received) if number]:
            # Pre-emption sends SIGTERM first; the warning is what asks for a requeue.
            warnings = (number for number in signals if number in WARNING_SIGNALS)
            raise Interrupted(cause.text, next(warnings, signals[0]))


def _distance_from_cause(report: Report) -> int:
    """When one rank ends, the others fail on their connections to it."""
    last_line = report.text.rstrip().rpartition("\n")[2]
    is_echo = report.outcome == "crash" and _LOST_A_PEER.search(last_line)
    order = ("died", "error", "crash", "stopped", "echo", "saved", "finished")
    return order.index("echo" if is_echo else report.outcome)
