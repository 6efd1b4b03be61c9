"""An ordered, bounded map over worker processes, or over a model's replicas in threads."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, TypeVar

from asrflow.base.errors import AsrflowError
from asrflow.base.signals import die_with_parent

Replica = TypeVar("Replica")
Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_AHEAD_PER_WORKER = 4
# So that one long task does not leave the other replicas idle.
_TASKS_AHEAD_PER_REPLICA = 16
_READERS = 4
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
    try:
        yield from _in_order(pool, _call, chain(first, iterator), _TASKS_AHEAD_PER_WORKER * workers)
    except BrokenProcessPool as error:
        raise WorkerDied(
            "a worker process died, most likely for lack of memory. Run the command again with "
            "fewer workers or more memory; finished work is kept."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def on_replicas(
    replicas: Sequence[Replica],
    work: Callable[[Replica, Task], Result],
    tasks: Iterable[Task],
    stop: Callable[[], None] = lambda: None,
) -> Generator[Result, None, None]:
    """Results in the order of `tasks`. A replica has one task at a time.

    No thread is left once the generator has ended or is closed, so the caller may then fork.
    `stop` is called before they are waited for, and may cut their work short.
    """
    if len(replicas) == 1:
        yield from map(partial(work, replicas[0]), tasks)
        return
    idle: SimpleQueue[Replica] = SimpleQueue()
    for replica in replicas:
        idle.put(replica)

    def on_an_idle_one(task: Task) -> Result:
        replica = idle.get()
        try:
            return work(replica, task)
        finally:
            idle.put(replica)

    threads, ahead = ThreadPoolExecutor(len(replicas)), _TASKS_AHEAD_PER_REPLICA * len(replicas)
    try:
        yield from _in_order(threads, on_an_idle_one, tasks, ahead)
    finally:
        stop()
        threads.shutdown(cancel_futures=True)


def read_ahead(read: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Like `map`, while threads work on the next tasks. They are gone once this has ended."""
    with ThreadPoolExecutor(_READERS) as threads:
        yield from _in_order(threads, read, tasks, _READERS)


def _in_order(
    pool: Executor, function: Callable[[Task], Result], tasks: Iterable[Task], ahead: int
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    for task in tasks:
        pending.append(pool.submit(function, task))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if parent := multiprocessing.parent_process():
        die_with_parent(parent.sentinel)


def _call(task: Any) -> Any:
    return _function(task)
