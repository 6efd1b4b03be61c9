"""Trials run in a child process, so that one can be killed, or run out of memory, alone."""

import signal
import subprocess
import sys
import traceback
from contextlib import AbstractContextManager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from asrflow.base.console import note
from asrflow.base.errors import AsrflowError
from asrflow.base.signals import STOP_SIGNALS, Interrupted, describe_exit, die_with_parent, handling
from asrflow.pipeline.decoding.models import keeping_the_model
from asrflow.sweep.trial import Trial


class Worker(AbstractContextManager["Worker"]):
    """Trials that train nothing share a child, and with it the imports, a model and its output."""

    _child: subprocess.Popen[bytes] | None = None

    def execute(self, trial: Trial) -> None:
        """A stop signal is passed on, so that the trial saves, and then ends the sweep."""
        child, received = self._child or self._start(), []

        def pass_on(number: int) -> None:
            received.append(number)
            child.send_signal(number)

        with handling(STOP_SIGNALS, pass_on):
            goes_on = False
            with suppress(EOFError, ConnectionError):
                self._pipe.send(trial.folder)
                goes_on = self._pipe.recv()
            if received or not goes_on:
                self.__exit__()
        if received:
            message = "the sweep was stopped. The same command does what is left."
            raise Interrupted(message, received[0])
        if trial.result() is None:
            trial.fail(f"its process {describe_exit(child.wait())}")

    def _start(self) -> subprocess.Popen[bytes]:
        self._pipe, theirs = Pipe()
        with theirs:
            # In a session of its own, Ctrl-C reaches the child once: through us.
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                start_new_session=True,
                pass_fds=[theirs.fileno()],
            )
        return self._child

    def __exit__(self, *_: object) -> None:
        if child := self._child:
            self._child = None
            self._pipe.close()
            with child:
                child.wait()


def _execute(trial: Trial) -> bool:
    """Whether this process may take another. A failure is the trial's result; a signal is not."""
    try:
        run = trial.work.new_run(trial.config)
        trial.succeed(run.complete(trial.work.targets))
    except Interrupted:
        raise
    except AsrflowError as error:
        trial.fail(str(error))
    except Exception as error:
        note(traceback.format_exc())
        trial.fail(f"{type(error).__name__}: {error}")
    else:
        return all(run.results[stage].reused for stage in run.results.keys() & {"train", "export"})
    return False


def _serve(pipe: Connection) -> int:
    die_with_parent(sys.stdin.fileno())
    try:
        with keeping_the_model():
            while _execute(Trial.load(Path(pipe.recv()))):
                pipe.send(True)
    except EOFError:
        pass
    except Interrupted as interruption:
        note(str(interruption))
        return interruption.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    raise SystemExit(_serve(Connection(int(sys.argv[1]))))
