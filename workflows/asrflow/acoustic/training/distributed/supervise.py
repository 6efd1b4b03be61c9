"""Watching the ranks of a job until they have ended, and saying why they did."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict

from asrflow.acoustic.training.distributed.local_ranks import OUTCOMES, LocalRanks, Order, Report
from asrflow.acoustic.training.distributed.rendezvous import (
    POLL_SECONDS,
    SECONDS_TO_LEAVE,
    LaunchStore,
)
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.signals import WARNING_SIGNALS, Interrupted, stop_requests

# After a failure, the time in which its real cause may still arrive from another node.
_GRACE_SECONDS = 1.0


class NoAnswer(AsrflowError):
    """A rank has hung or is lost, which another start on other nodes may well cure."""


def supervise(
    store: LaunchStore, local: LocalRanks, order: Order, check: Callable[[], object] = lambda: None
) -> None:
    """Have every process start its ranks. Returns if they finish. `check` may raise meanwhile."""
    ranks, waited = order.processes * order.ranks_each, 0.0
    with stop_requests() as stop, store.explaining_its_loss(), closing(local):
        store.post("order", asdict(order))
        while True:
            time.sleep(POLL_SECONDS)
            check()
            local.tend(stop)
            have_all_exited = len(store.posted("exited")) == ranks
            if cause := _cause_of_the_end(store):
                waited += POLL_SECONDS
                is_plain = cause.outcome in ("died", "error", "crash", "stopped")
                patience = _GRACE_SECONDS if is_plain else min(SECONDS_TO_LEAVE, order.hang_seconds)
                if have_all_exited or waited >= patience:
                    break
        signals = [number for number in (cause.number, *store.posted("signals")) if number]
    who = f"rank {cause.rank} on {cause.host}"
    # Pre-emption sends SIGTERM first; the warning is what asks for a requeue.
    warning = next((number for number in signals if number in WARNING_SIGNALS), None)
    match cause.outcome:
        case "crash" if warning:
            raise Interrupted(f"{who} failed while stopping:\n{cause.text.rstrip()}", warning)
        case "died":
            raise AsrflowError(f"{who} {cause.text}. The same command carries on.")
        case "error":
            kind = UserError if cause.number == UserError.exit_status else AsrflowError
            raise kind(f"{who}: {cause.text}")
        case "crash":
            raise AsrflowError(f"{who} failed:\n{cause.text.rstrip()}")
        case "aborted":
            raise NoAnswer(f"{who} {cause.text}, as NCCL does when an exchange fails.")
        case "cut off":
            raise NoAnswer(f"{who} got no answer from the other ranks ({cause.text}).")
    if signals:
        raise Interrupted(cause.text, warning or signals[0])


def _cause_of_the_end(store: LaunchStore) -> Report | None:
    """None while all is well and rank 0, which writes the files, is still at work."""
    first_of_each = {each["rank"]: Report(**each) for each in reversed(store.posted("reports"))}
    cause = min(first_of_each.values(), key=lambda r: OUTCOMES.index(r.outcome), default=None)
    is_well = not cause or cause.outcome in ("saved", "finished")
    return None if is_well and 0 not in first_of_each else cause
