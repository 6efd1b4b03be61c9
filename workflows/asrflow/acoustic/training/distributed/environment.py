"""What the environment says when torchrun or srun has started a command as several processes."""

import os
import re
from dataclasses import dataclass

# The shells of `salloc` and `sbatch` have step numbers from here up.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
# Below those that Linux hands out by itself.
_PORTS = range(20_000, 30_000)


@dataclass(frozen=True)
class Place:
    """A process's place among those of its launch. By default it was started alone."""

    index: int = 0
    count: int = 1
    local_index: int = 0
    nodes: int = 1

    @property
    def count_on_node(self) -> int:
        return max(-(-self.count // self.nodes), self.local_index + 1)


def launched_process() -> Place | None:
    """None for a process that was started alone."""
    env = os.environ
    # Enroot's PyTorch hook copies Slurm's numbers into RANK and WORLD_SIZE, but not those of nodes.
    is_from_slurm = "SLURM_STEP_ID" in env and "LOCAL_WORLD_SIZE" not in env
    if "RANK" in env and "WORLD_SIZE" in env and not is_from_slurm:
        count = int(env["WORLD_SIZE"])
        nodes = int(env.get("GROUP_WORLD_SIZE", count // int(env.get("LOCAL_WORLD_SIZE", 1))))
        place = Place(int(env["RANK"]), count, int(env.get("LOCAL_RANK", 0)), nodes)
    elif in_slurm_step():
        names = ("PROCID", "STEP_NUM_TASKS", "LOCALID", "STEP_NUM_NODES")
        place = Place(*(int(env[f"SLURM_{name}"]) for name in names))
    else:
        return None
    return place if place.count > 1 else None


def in_slurm_step() -> bool:
    """Whether srun started this process, and not as an interactive shell."""
    return (
        "SLURM_STEP_NUM_TASKS" in os.environ
        and "SLURM_PTY_PORT" not in os.environ
        and 0 <= int(os.environ.get("SLURM_STEP_ID", -1)) < _FIRST_SPECIAL_STEP
    )


def master_address(place: Place) -> tuple[str, int]:
    """Where a launch's processes meet. srun names no place, so it follows from the step."""
    env = os.environ
    # A container has no scontrol to expand "gpu[07-09,12],big3".
    nodes = re.sub(r"\[(\d+)[^]]*]", r"\1", env.get("SLURM_STEP_NODELIST", ""))
    first_node = nodes.partition(",")[0] if nodes and place.nodes > 1 else "localhost"
    step = 101 * int(env.get("SLURM_JOB_ID", 0)) + int(env.get("SLURM_STEP_ID", 0))
    port = env.get("MASTER_PORT", _PORTS[step % len(_PORTS)])
    return env.get("MASTER_ADDR", first_node), int(port)
