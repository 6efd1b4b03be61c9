"""How much memory this process may have, and what glibc does with that which it frees."""

import ctypes
import gc
from contextlib import suppress
from pathlib import Path


def usable_memory(root: Path = Path("/")) -> int:
    """The most bytes that this process could get, swap included, under its cgroups' limits."""
    import psutil

    limits, listing = [psutil.virtual_memory().total], root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            file = root / "sys/fs/cgroup" / controllers / folder / name
            with suppress(OSError, ValueError):  # no such controller, or no limit
                limits.append(int(file.read_text()))
    return min(limits) + psutil.swap_memory().total


def release_memory() -> None:
    """Models, loaded files and the tracer hold cycles, and glibc keeps what they free."""
    gc.collect()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory(up_to_bytes: int) -> None:
    """glibc hands large blocks back to the system, and every step then faults them in again."""
    trim_threshold, mmap_threshold = -1, -3
    with suppress(AttributeError):
        for threshold in (mmap_threshold, trim_threshold):
            ctypes.CDLL(None).mallopt(threshold, up_to_bytes)
