"""Watching the ranks of a job until all have ended, and saying why they did."""

import re
import signal
import time
from dataclasses import asdict

from asrflow.acoustic.training.distributed.local_ranks import LocalRanks, Order
from asrflow.acoustic.training.distributed.pulse import Pulses, seconds_a_beat
from asrflow.acoustic.training.distributed.store import POLL_SECONDS, LaunchStore, Report
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.signals import WARNING_SIGNALS, Interrupted, StopRequest, stop_requests

# After a failure, the time in which its real cause may still arrive from another node.
_GRACE_SECONDS = 1.0
_LOST_A_PEER = re.compile(r"by peer|gloo|nccl|Dist(Network|Store|Backend)Error", re.IGNORECASE)
_NEAREST_THE_CAUSE_FIRST = ("died", "error", "crash", "stopped", "echo", "saved", "finished")


class NoAnswer(AsrflowError):
    """A rank has hung or is lost, which another start on other nodes may well cure."""


def supervise(store: LaunchStore, local: LocalRanks, order: Order, ranks: int) -> None:
    """Have every process start its ranks. Returns if all of these finish."""
    pulses, is_orderly = Pulses(store, ranks, order.hang_seconds), False
    with stop_requests() as stop, store.explaining_its_loss():
        try:
            store.post("order", asdict(order))
            local.start(order)
            cause = _wait_for_the_end(store, local, order, ranks, pulses, stop)
            is_orderly = cause.outcome in ("finished", "saved")
        finally:
            try:
                store.post("end gently", is_orderly)
            finally:
                local.end(gently=is_orderly)
        local.tend(stop)
    who = pulses.names([cause.rank])
    match cause.outcome:
        case "died":
            raise AsrflowError(f"{who} {cause.text}. The same command carries on.")
        case "error":
            kind = UserError if cause.number == UserError.exit_status else AsrflowError
            raise kind(f"{who}: {cause.text}")
        case "crash":
            raise AsrflowError(f"{who} failed:\n{cause.text.rstrip()}")
    if signals := [number for number in (cause.number, *store.posted("signals")) if number]:
        # Pre-emption sends SIGTERM first; the warning is what asks for a requeue.
        warnings = (number for number in signals if number in WARNING_SIGNALS)
        raise Interrupted(cause.text, next(warnings, signals[0]))


def _wait_for_the_end(
    store: LaunchStore, local: LocalRanks, order: Order, ranks: int, pulses: Pulses,
    stop: StopRequest,
) -> Report:  # fmt: skip
    """The report that is nearest to the cause."""
    beat, since_failure = seconds_a_beat(order.hang_seconds), 0.0
    while True:
        time.sleep(POLL_SECONDS)
        local.tend(stop)
        pulses.look(POLL_SECONDS)
        reports = store.reports()
        running = set(range(ranks)) - reports.keys()
        cause = min(reports.values(), key=_distance_from_cause, default=None)
        if cause is None or cause.outcome in ("finished", "saved"):
            if cause and not running:
                return cause
            if hang := pulses.hang(running):
                raise NoAnswer(hang)
            continue
        since_failure += POLL_SECONDS
        is_echo = _is_echo(cause)
        if running and since_failure < _GRACE_SECONDS + 3 * beat * is_echo:
            continue
        if is_echo and (lost := pulses.silent(running, 3 * beat)):
            raise NoAnswer(f"{pulses.names(lost)} was lost with its node or its parent process")
        if is_echo and pulses.seconds_since_an_exchange > order.hang_seconds:
            raise NoAnswer(
                "all ranks came to the same exchange, and it did not end: the network or a GPU is "
                "at fault. `asrflow doctor`, started in the same way, tests them"
            )
        return cause


def _is_echo(report: Report) -> bool:
    """When one rank ends or hangs, the others fail on their connections to it, or NCCL aborts."""
    if report.outcome == "died":
        return report.number == signal.SIGABRT
    last_line = report.text.rstrip().rpartition("\n")[2]
    return report.outcome == "crash" and bool(_LOST_A_PEER.search(last_line))


def _distance_from_cause(report: Report) -> tuple[int, bool]:
    kind = "echo" if _is_echo(report) else report.outcome
    return _NEAREST_THE_CAUSE_FIRST.index(kind), report.outcome != "died"
