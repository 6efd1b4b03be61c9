"""Keeping a model's replicas busy, one on each GPU, from threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

Replica = TypeVar("Replica")
Task = TypeVar("Task")
Result = TypeVar("Result")

# So that one long task does not leave the other replicas idle.
_TASKS_AHEAD_PER_REPLICA = 16


def on_replicas(
    replicas: Sequence[Replica], work: Callable[[Replica, Task], Result], tasks: Iterable[Task]
) -> Generator[Result, None, None]:
    """Results in the order of `tasks`. A replica has one task at a time.

    No thread is left once the generator has ended or is closed, so the caller may then fork.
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

    threads = ThreadPoolExecutor(len(replicas))
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(threads.submit(on_an_idle_one, task))
            if len(pending) > _TASKS_AHEAD_PER_REPLICA * len(replicas):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)
