"""What a test can see of the simulated GPUs: their memory, their operators and the host's waits."""

import threading
import weakref
from contextlib import contextmanager
from dataclasses import dataclass

import torch

CAPACITY = 2 << 30


@dataclass
class Gpu:
    limit: float = CAPACITY
    allocated: int = 0
    peak: int = 0

    def __post_init__(self):
        self._storages = set()

    def hold(self, storage):
        """Count the storage for as long as it lives."""
        if id(storage) in self._storages:
            return
        size = storage.nbytes()
        if self.allocated + size > self.limit:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        self._storages.add(id(storage))
        self.allocated += size
        self.peak = max(self.peak, self.allocated)
        weakref.finalize(storage, self._release, id(storage), size)

    def _release(self, identity, size):
        self._storages.remove(identity)
        self.allocated -= size


class _Current(threading.local):
    index = 0


GPUS, current = (Gpu(), Gpu()), _Current()
observers = []


def index_of(device=None):
    device = torch.device(device) if isinstance(device, str) else device
    index = getattr(device, "index", device)
    return current.index if index is None else index


@contextmanager
def observed(observer):
    """`observer(name, tensors, waits)` is called before each operator, and may raise in its place.

    `waits` says whether the host would stand still until the GPU has caught up.
    """
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)
