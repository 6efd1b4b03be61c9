"""Starting the ranks of a training job: here, on the other nodes of a launch, or through srun."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from asrflow.acoustic.diagnostics import count_gpus, usable_gpus
from asrflow.acoustic.training import fit
from asrflow.acoustic.training.distributed.environment import Place, in_slurm_step, launched_process
from asrflow.acoustic.training.distributed.local_ranks import LocalRanks, Order, serve
from asrflow.acoustic.training.distributed.placement import ranks_for_each_process
from asrflow.acoustic.training.distributed.rendezvous import LaunchStore
from asrflow.acoustic.training.distributed.supervise import NoAnswer, supervise
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.resources import require_room
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.signals import Stalled, describe_exit

_SUM_SECONDS = 90
_launch_store: ContextVar[LaunchStore | None] = ContextVar("launch_store", default=None)


@contextmanager
def first_process_only(root: Path) -> Iterator[None]:
    """A launch's other processes never enter the block: they run ranks for it, then exit."""
    place = launched_process()
    if place is None or _launch_store.get():
        yield
        return
    store = LaunchStore.of_launch(place)
    if place.index > 0:
        serve(store, root, place)
        raise SystemExit(0)
    with store.joined_by(place.count - 1), ExitStack() as undo:
        undo.callback(_launch_store.reset, _launch_store.set(store))
        yield


def run_training(job: TrainJob) -> None:
    """Train to the end, leaving the model and `result.json` in the job's run folder."""
    launched, nodes = launched_process(), job.trainer.num_nodes
    if launched and not _launch_store.get():
        raise UserError(
            f"this command was started as {launched.count} processes, but only `asrflow train` and "
            "`asrflow run` without -m can share their work. Start it once, with trainer.devices."
        )
    calls_srun = not launched and nodes > 1 and "SLURM_JOB_ID" in os.environ and not in_slurm_step()
    place = Place(count=nodes, nodes=nodes) if calls_srun else launched or Place()
    gpus = usable_gpus(job.trainer.accelerator)
    each = ranks_for_each_process(job, place, gpus)
    require_room(job, on_gpu=bool(gpus))
    if each * place.count == 1:
        if "WORLD_SIZE" in os.environ:  # as in a container's shell within a job of many tasks
            os.environ.update(RANK="0", WORLD_SIZE="1")
        fit(job)
        return
    folder, run_ranks = RunFolder(job.run_folder), _through_srun if calls_srun else _in_this_launch
    newest = folder.checkpoints()[-1:]
    try:
        run_ranks(
            job.workspace, Order(folder.key, place.count, each, 60 * job.trainer.hang_minutes)
        )
    except NoAnswer as hang:
        text = (
            f"{hang} One has hung for trainer.hang_minutes={job.trainer.hang_minutes:g} or was "
            "lost with its node, or the network or a GPU is at fault. `asrflow doctor`, started in "
            "the same way, tests those."
        )
        # A run that hangs at the same step each time must not go round the queue for ever.
        if folder.checkpoints()[-1:] > newest:
            raise Stalled(f"{text} The same command resumes.") from None
        raise AsrflowError(f"{text} No new checkpoint was saved.") from None


def sum_over_devices(root: Path) -> int | None:
    """Test a sum over one rank for each device, on all nodes of the launch.

    Returns the number of ranks, but None in a launch's other processes: the first has the verdict.
    """
    place = launched_process() or Place()
    each = max(1, count_gpus()) if place.count_on_node == 1 else 1
    with suppress(SystemExit), first_process_only(root):
        _in_this_launch(root, Order(None, place.count, each, _SUM_SECONDS))
        return each * place.count
    return None


def _in_this_launch(root: Path, order: Order) -> None:
    with tempfile.TemporaryDirectory(prefix="asrflow-ranks-") as folder:
        # The ranks of one process meet in a file, so that no port is opened.
        store = _launch_store.get() or LaunchStore(f"{folder}/store")
        supervise(store, LocalRanks(store, root, launched_process() or Place()), order)


def _through_srun(root: Path, order: Order) -> None:
    """For a batch script that calls asrflow without srun: one process on each node."""
    nodes, granted = order.processes, int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
    if granted < nodes or not shutil.which("srun"):
        raise UserError(
            f"trainer.num_nodes={nodes} needs srun and a job with as many nodes; this job has "
            f"{granted}. Ask for --nodes={nodes}, and put srun before the command."
        )
    # As in "64(x2),32".
    cores = min(map(int, re.findall(r"(?:^|,)(\d+)", os.environ["SLURM_JOB_CPUS_PER_NODE"])))
    command = [
        "srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1",
        f"--cpus-per-task={cores}", "--kill-on-bad-exit=0", "--export=ALL",
        sys.executable, "-P", "-m", serve.__module__, str(root),
    ]  # fmt: skip
    store = LaunchStore(os.environ.get("MASTER_ADDR", socket.gethostname()), 0, serves=True)
    # In a session of its own, since srun answers Ctrl-C by killing its tasks.
    env = store.environment
    srun = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, start_new_session=True)

    def has_failed() -> bool:
        if srun.poll() is not None:
            raise AsrflowError(f"srun {describe_exit(srun.returncode)}: see above.")
        return False

    try:
        with store.joined_by(nodes, has_failed):
            supervise(store, LocalRanks(store, root, None), order, has_failed)
    finally:
        with suppress(subprocess.TimeoutExpired):
            srun.wait(timeout=3)
        srun.terminate()
