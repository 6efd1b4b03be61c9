"""An ordered, bounded map over worker processes."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

from asrflow.base.errors import AsrflowError
from asrflow.base.signals import die_with_parent

Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_AHEAD_PER_WORKER = 4
_function: Callable[[Any], Any]


class WorkerDied(AsrflowError):
    """A worker was killed or crashed, so its task has no result."""


def usable_cores() -> int:
    """The cores that this process may run on, which under Slurm is less than the node has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def batched(items: Iterable[Task], size: int) -> Iterator[list[Task]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def parallel_map(
    function: Callable[[Task], Result], tasks: Iterable[Task], workers: int
) -> Iterator[Result]:
    """Results in the order of `tasks`, of which only a few are held at a time.

    Workers are forked, so `function` may be a closure and a caller's script needs no main guard.
    """
    iterator = iter(tasks)
    first = list(islice(iterator, workers))
    if len(first) < 2 or multiprocessing.current_process().daemon:
        yield from map(function, chain(first, iterator))
        return
    pool = ProcessPoolExecutor(len(first), multiprocessing.get_context("fork"), _start, (function,))
    pending: deque[Future[Result]] = deque()
    try:
        for task in chain(first, iterator):
            pending.append(pool.submit(_call, task))
            if len(pending) > _TASKS_AHEAD_PER_WORKER * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool as error:
        raise WorkerDied(
            "a worker process died, most likely for lack of memory. Run the command again with "
            "fewer workers or more memory; finished work is kept."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if parent := multiprocessing.parent_process():
        die_with_parent(parent.sentinel)


def _call(task: Any) -> Any:
    return _function(task)
