"""`asrflow status`."""

import argparse
import time
from dataclasses import asdict
from pathlib import Path

from asrflow.base.console import format_rate, format_seconds, say, say_table, short_path
from asrflow.cli.arguments import add_words, open_store
from asrflow.cli.commands import Outcome
from asrflow.slurm.polling import JobPoller
from asrflow.slurm.status import RunStatus, run_statuses

_SECONDS_BETWEEN_LOOKS = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_words(parser)
    parser.add_argument(
        "--follow", "-f", action="store_true", help="print each change until nothing is running"
    )


def execute(arguments: argparse.Namespace) -> Outcome:
    root = open_store(arguments, at_most=0)[0].root
    poller = JobPoller()
    _show(statuses := run_statuses(root, poller))
    while arguments.follow and any(status.is_active for status in statuses):
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if statuses != (statuses := run_statuses(root, poller)):
            _show(statuses)
    return Outcome({"runs": [asdict(status) for status in statuses]})


def _show(statuses: list[RunStatus]) -> None:
    if not statuses:
        say("No unfinished runs.")
        return
    header = ("name", "key", "job", "state", "step", "dev WER", "time left", "log")
    say_table(header, map(_row, statuses))
    for status in statuses:
        if status.detail:
            subject = f"job {status.job_id}" if status.job_id else status.key
            say(f"{subject}, {status.state}: {status.detail}")


def _row(status: RunStatus) -> tuple[str, ...]:
    return (
        status.name,
        status.key or "-",
        status.job_id or "-",
        status.state,
        "-" if status.step is None else f"{status.step:,} of {status.max_steps:,}",
        format_rate(status.val_wer),
        "-" if status.seconds_left is None else format_seconds(status.seconds_left),
        short_path(Path(status.log)),
    )
