"""Starting the ranks of a training job: here, on the other nodes of a launch, or through srun."""

import os
import re
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from asrflow.acoustic.training.distributed import team
from asrflow.acoustic.training.distributed.environment import in_slurm_step, this_copy
from asrflow.acoustic.training.distributed.placement import place_ranks
from asrflow.acoustic.training.distributed.supervise import Share, Supervisor
from asrflow.acoustic.training.distributed.team import Member
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.errors import AsrflowError, UserError

_followers: ContextVar[Sequence[Member]] = ContextVar("followers", default=())


@contextmanager
def first_copy_only(root: Path) -> Iterator[None]:
    """The other copies never enter the block: they run ranks for it, then raise SystemExit."""
    copy = this_copy()
    if copy is None or _followers.get():
        yield
        return
    address_file = team.address_file(root, copy.launch_name)
    if copy.index > 0:
        raise SystemExit(team.follow(address_file, copy))
    with team.meeting(address_file, copy.on_one_node) as meeting:
        meeting.wait_for(copy.count - 1)
        token = _followers.set(meeting.followers)
        try:
            yield
        finally:
            _followers.reset(token)


def run_training(job: TrainJob) -> None:
    """Train to the end, leaving the model and `result.json` in the job's run folder."""
    copy, nodes = this_copy(), job.trainer.num_nodes
    if copy and not _followers.get():
        raise UserError(
            f"{copy.count} copies of this command were started, but only `asrflow train` and "
            "`asrflow run` without -m can share their work. Start it once, with trainer.devices."
        )
    if copy is None and nodes > 1 and "SLURM_JOB_ID" in os.environ and not in_slurm_step():
        with _followers_by_srun(job.run_folder, nodes) as followers:
            _train_on(job, followers)
    else:
        _train_on(job, [Member.here(node=copy.node if copy else 0), *_followers.get()])


def _train_on(job: TrainJob, members: Sequence[Member]) -> None:
    members = sorted(members, key=lambda member: member.index)
    environments = place_ranks(job.trainer, members, _usable_gpus(job))
    if sum(map(len, environments)) == 1:
        from asrflow.acoustic.training.fit import fit

        fit(job)
    else:
        Supervisor(list(map(Share, members, environments))).run(RunFolder(job.run_folder).job_file)


def _usable_gpus(job: TrainJob) -> int:
    if job.trainer.accelerator == "cpu":
        return 0
    from asrflow.acoustic.diagnostics import count_gpus

    return count_gpus()


@contextmanager
def _followers_by_srun(run_folder: Path, nodes: int) -> Iterator[Sequence[Member]]:
    """For a batch script that calls asrflow without srun: one follower on each node."""
    granted = int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
    if granted < nodes or not shutil.which("srun"):
        raise UserError(
            f"trainer.num_nodes={nodes} needs srun and a job with as many nodes; this job has "
            f"{granted}. Ask for --nodes={nodes}, and put srun before the command."
        )
    # As in "64(x2),32".
    cores = min(map(int, re.findall(r"(?:^|,)(\d+)", os.environ["SLURM_JOB_CPUS_PER_NODE"])))
    address_file = team.address_file(run_folder.parents[1], uuid.uuid4().hex)
    command = [
        "srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1",
        f"--cpus-per-task={cores}", "--kill-on-bad-exit=0", "--export=ALL",
        sys.executable, "-P", "-m", team.__name__, str(address_file),
    ]  # fmt: skip
    # In a session of its own, since srun answers Ctrl-C by killing its tasks.
    srun = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        with team.meeting(address_file, on_one_node=False) as meeting:
            while len(meeting.followers) < nodes:
                meeting.admit()
                if srun.poll() is not None:
                    raise AsrflowError(f"srun ended with status {srun.returncode}: see above.")
            yield meeting.followers
    finally:
        with suppress(subprocess.TimeoutExpired):
            srun.wait(timeout=30)
        srun.terminate()
