"""What this process may use of the machine."""

import os


def usable_cores() -> int:
    """The cores that this process may run on, which under Slurm is less than the node has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
