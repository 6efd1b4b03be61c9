"""Taking signals over for a while."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

# What `sbatch --signal` and submitit send before the time limit.
WARNING_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int], object]) -> Iterator[None]:
    """Call `handler` for these signals within the block. Only the main thread may ask for that."""
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    earlier = {n: signal.signal(n, lambda number, _: handler(number)) for n in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)
