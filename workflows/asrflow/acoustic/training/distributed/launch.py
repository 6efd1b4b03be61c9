"""Starting the ranks of a training job: here, on the other nodes of a launch, or through srun."""

import os
import re
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from asrflow.acoustic.diagnostics import count_gpus
from asrflow.acoustic.training import fit
from asrflow.acoustic.training.distributed.environment import in_slurm_step, launched_process
from asrflow.acoustic.training.distributed.placement import place_ranks
from asrflow.acoustic.training.distributed.rendezvous import (
    Agent,
    Rendezvous,
    address_file_of,
    not_heard_from,
    serve_as_agent,
)
from asrflow.acoustic.training.distributed.supervise import Supervisor
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.base.errors import AsrflowError, UserError
from asrflow.base.signals import describe_exit

_other_agents: ContextVar[Sequence[Agent]] = ContextVar("other_agents", default=())


@contextmanager
def first_process_only(root: Path) -> Iterator[None]:
    """A launch's other processes never enter the block: they run ranks for it, then exit."""
    process = launched_process()
    if process is None or _other_agents.get():
        yield
        return
    address_file = address_file_of(root, process.launch_name)
    if process.index > 0:
        raise SystemExit(serve_as_agent(address_file, process))
    with closing(Rendezvous(address_file, process.on_one_node)) as rendezvous:
        if not rendezvous.wait_for(others := process.count - 1):
            raise not_heard_from(f"{others - len(rendezvous.agents)} of the others", address_file)
        token = _other_agents.set(rendezvous.agents)
        try:
            yield
        finally:
            _other_agents.reset(token)


def run_training(job: TrainJob) -> None:
    """Train to the end, leaving the model and `result.json` in the job's run folder."""
    process, nodes = launched_process(), job.trainer.num_nodes
    if process and not _other_agents.get():
        raise UserError(
            f"this command was started as {process.count} processes, but only `asrflow train` and "
            "`asrflow run` without -m can share their work. Start it once, with trainer.devices."
        )
    if process is None and nodes > 1 and "SLURM_JOB_ID" in os.environ and not in_slurm_step():
        with _agents_by_srun(job.workspace, nodes) as agents:
            _train_on(job, agents)
    else:
        _train_on(job, [Agent.here(node=process.node if process else 0), *_other_agents.get()])


def _train_on(job: TrainJob, agents: Sequence[Agent]) -> None:
    agents = sorted(agents, key=lambda agent: agent.index)
    gpus = 0 if job.trainer.accelerator == "cpu" else count_gpus()
    environments = place_ranks(job.trainer, agents, gpus)
    if sum(map(len, environments)) == 1:
        fit(job)
    else:
        Supervisor(dict(zip(agents, environments, strict=True))).run(RunFolder(job.run_folder))


@contextmanager
def _agents_by_srun(root: Path, nodes: int) -> Iterator[Sequence[Agent]]:
    """For a batch script that calls asrflow without srun: one agent on each node."""
    granted = int(os.environ.get("SLURM_JOB_NUM_NODES", 1))
    if granted < nodes or not shutil.which("srun"):
        raise UserError(
            f"trainer.num_nodes={nodes} needs srun and a job with as many nodes; this job has "
            f"{granted}. Ask for --nodes={nodes}, and put srun before the command."
        )
    # As in "64(x2),32".
    cores = min(map(int, re.findall(r"(?:^|,)(\d+)", os.environ["SLURM_JOB_CPUS_PER_NODE"])))
    address_file = address_file_of(root, uuid.uuid4().hex)
    command = [
        "srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1",
        f"--cpus-per-task={cores}", "--kill-on-bad-exit=0", "--export=ALL",
        sys.executable, "-P", "-m", Rendezvous.__module__, str(address_file),
    ]  # fmt: skip
    # In a session of its own, since srun answers Ctrl-C by killing its tasks.
    srun = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        with closing(Rendezvous(address_file, on_one_node=False)) as rendezvous:
            if not rendezvous.wait_for(nodes, gives_up=lambda: srun.poll() is not None):
                if srun.returncode is not None:
                    raise AsrflowError(f"srun {describe_exit(srun.returncode)}: see above.")
                srun.terminate()
                raise not_heard_from(
                    f"{nodes - len(rendezvous.agents)} that srun should start", address_file
                )
            yield rendezvous.agents
    finally:
        with suppress(subprocess.TimeoutExpired):
            srun.wait(timeout=30)
        srun.terminate()
