"""Running checks so that a crash, a hang or a spoilt CUDA context costs only one of them.

They share a process, since importing NeMo takes longer than most of them. A failure ends it.
"""

import gc
import multiprocessing
import os
import pkgutil
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from asrflow.base.errors import first_line
from asrflow.base.signals import describe_exit

PASSED, FAILED, NOT_RUN = "passed", "FAILED", "not run"
_SECONDS_FOR_IMPORTS = 60


class Check(NamedTuple):
    name: str
    description: str
    function: str
    """As `module:name`. It takes a `Setting`, and returns a `Finding` or raises."""
    seconds: float = 60
    """After which it is taken to hang."""


@dataclass(frozen=True)
class Setting:
    scratch: Path
    logs: Path
    is_small: bool


@dataclass(frozen=True)
class Finding:
    text: str
    figures: dict[str, Any] = field(default_factory=dict)


class Verdict(NamedTuple):
    check: Check
    status: str
    found: str
    figures: dict[str, Any]
    seconds: float


class Failure(Exception):
    """The path ran, and its result is wrong."""


class DoesNotApply(Exception):
    """This machine lacks what the path needs."""


def passed_if(holds: bool, found: str) -> Finding:
    if not holds:
        raise Failure(found)
    return Finding(found)


def run_checks(
    checks: Sequence[Check], setting: Setting, seconds: float, stretch: float = 1
) -> Iterator[Verdict]:
    """A verdict for each check, all within `seconds`. `stretch` multiplies their own limits."""
    end, left = time.monotonic() + seconds, list(checks)
    while left and time.monotonic() < end:
        with closing(_Worker(left, setting)) as worker:
            status, extra = PASSED, _SECONDS_FOR_IMPORTS
            while left and status != FAILED:
                check, started = left.pop(0), time.monotonic()
                limit = min(stretch * (check.seconds + extra), end - started)
                status, found, figures = worker.answer(max(0, limit))
                yield Verdict(check, status, found, figures, time.monotonic() - started)
                extra = 0
    for check in left:
        yield Verdict(check, FAILED, "no time was left for it; --minutes gives more", {}, 0)


class _Worker:
    def __init__(self, checks: Sequence[Check], setting: Setting) -> None:
        context = multiprocessing.get_context("spawn")
        self._answers, theirs = context.Pipe(duplex=False)
        self._process = context.Process(target=_work, args=(checks, setting, theirs))
        self._process.start()
        theirs.close()

    def answer(self, seconds: float) -> tuple[str, str, dict[str, Any]]:
        end = time.monotonic() + seconds
        # A loader's processes keep the pipe open after a crash.
        while self._process.is_alive() and not self._answers.poll(0.2):
            if time.monotonic() > end:
                return FAILED, f"no result in {seconds:.0f} s; --minutes gives more time", {}
        with suppress(EOFError):
            if self._answers.poll():
                return self._answers.recv()
        self._process.join()
        return FAILED, f"its process {describe_exit(self._process.exitcode)}", {}

    def close(self) -> None:
        if self._process.is_alive():
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
            self._process.kill()
        self._process.join()
        self._answers.close()


def _work(checks: Sequence[Check], setting: Setting, answers: Connection) -> None:
    # A spawned process would spawn its loaders' workers too, and NeMo's datasets do not pickle.
    multiprocessing.set_start_method("fork", force=True)
    for check in checks:
        with (setting.logs / f"{check.name}.log").open("w") as log:
            for descriptor in (1, 2):
                os.dup2(log.fileno(), descriptor)
        try:
            finding = pkgutil.resolve_name(check.function)(setting)
            answer = PASSED, finding.text, finding.figures
        except DoesNotApply as reason:
            answer = NOT_RUN, str(reason), {}
        except Exception as error:
            traceback.print_exc()
            kind = "" if isinstance(error, Failure) else f"{type(error).__name__}: "
            answer = FAILED, kind + first_line(error), {}
        sys.stdout.flush()
        sys.stderr.flush()
        answers.send(answer)
        if answer[0] == FAILED:
            return
        gc.collect()
