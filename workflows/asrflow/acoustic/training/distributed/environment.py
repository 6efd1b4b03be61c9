"""What the environment says when torchrun or srun has started a command as several processes."""

import os
import sys
from dataclasses import dataclass

from asrflow.base.files import digest_json

# The shells of `salloc` and `sbatch` have step numbers from here up.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
_NAME_A_LAUNCH = (
    "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT",
    "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
)  # fmt: skip


@dataclass(frozen=True)
class LaunchedProcess:
    """This process's place among them."""

    index: int
    count: int
    node: int
    on_one_node: bool

    @property
    def launch_name(self) -> str:
        """The same for the processes of one launch, and for no other launch that runs now."""
        names: tuple[str, ...] = _NAME_A_LAUNCH
        if "RANK" in os.environ:
            # Each node's torchrun may run in a Slurm step of its own.
            names = (*_NAME_A_LAUNCH[3:], "MASTER_ADDR", "MASTER_PORT")
        return digest_json([sys.argv[1:], [os.environ.get(name) for name in names]])[:16]


def launched_process() -> LaunchedProcess | None:
    """None for a process that was started alone."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        index, count = int(env["RANK"]), int(env["WORLD_SIZE"])
        on_this_node = int(env.get("LOCAL_WORLD_SIZE", 1))
        node = int(env.get("GROUP_RANK", index // on_this_node))
        process = LaunchedProcess(index, count, node, on_this_node == count)
    elif in_slurm_step():
        process = LaunchedProcess(
            int(env["SLURM_PROCID"]),
            int(env["SLURM_STEP_NUM_TASKS"]),
            int(env["SLURM_NODEID"]),
            env["SLURM_STEP_NUM_NODES"] == "1",
        )
    else:
        return None
    return process if process.count > 1 else None


def in_slurm_step() -> bool:
    """Whether srun started this process, and not as an interactive shell."""
    return (
        "SLURM_STEP_NUM_TASKS" in os.environ
        and "SLURM_PTY_PORT" not in os.environ
        and 0 <= int(os.environ.get("SLURM_STEP_ID", -1)) < _FIRST_SPECIAL_STEP
    )
