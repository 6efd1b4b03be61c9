"""A trial in a process of its own, so that it can be killed, or run out of memory, alone."""

import signal
import subprocess
import sys
from pathlib import Path

from asrflow.base.console import note
from asrflow.base.errors import AsrflowError
from asrflow.base.signals import STOP_SIGNALS, Interrupted, describe_exit, die_with_parent, handling
from asrflow.sweep.trial import Trial


class SweepStopped(AsrflowError):
    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_status = 128 + signal_number

    def __str__(self) -> str:
        return "the sweep was stopped. The same command does what is left."


def execute_in_child(trial: Trial) -> None:
    """Wait for the trial. A stop signal is passed on, so that it saves, and then ends the sweep."""
    command = [sys.executable, "-P", "-m", __name__, str(trial.folder)]
    received = []

    def pass_on(number: int) -> None:
        received.append(number)
        child.send_signal(number)

    # In a session of its own, Ctrl-C reaches the child once: through us.
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as child,
        handling(STOP_SIGNALS, pass_on),
    ):
        status = child.wait()
    if received:
        raise SweepStopped(received[0])
    if trial.result() is None:
        trial.fail(f"its process {describe_exit(status)}")


def _main(folder: Path) -> int:
    die_with_parent(sys.stdin.fileno())
    try:
        Trial.load(folder).execute()
    except Interrupted as interruption:
        note(str(interruption))
        return 128 + interruption.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    raise SystemExit(_main(Path(sys.argv[1])))
