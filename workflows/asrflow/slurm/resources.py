"""What a job asks Slurm for, worked out from `trainer.*` and the partition's nodes."""

from dataclasses import dataclass, replace

from asrflow.acoustic.settings import TrainerSettings
from asrflow.acoustic.training.distributed.placement import asked_devices
from asrflow.base.errors import UserError
from asrflow.config.slurm import SlurmSettings
from asrflow.slurm.client import NodeKind

_LONGEST_AUTO_MINUTES = 24 * 60
_MOST_AUTO_CORES_WITHOUT_GPU = 8


@dataclass(frozen=True)
class Resources:
    partition: str | None
    nodes: int
    tasks_per_node: int
    gpus_per_node: int
    cpus_per_task: int
    minutes: int

    def __str__(self) -> str:
        return (
            f"nodes {self.nodes}, tasks a node {self.tasks_per_node}, "
            f"GPUs a node {self.gpus_per_node}, cores a task {self.cpus_per_task}, "
            f"{self.minutes} min at a time"
        )


def for_training(
    trainer: TrainerSettings, slurm: SlurmSettings, kinds: list[NodeKind] | None
) -> Resources:
    """One task for each device. `kinds` is None where the partition's nodes are not known."""
    with_gpus = [(kind, n) for kind in kinds or () if (n := _gpus(kind, slurm.gpu_type))]
    asks_for_gpus = trainer.accelerator in ("gpu", "cuda") or slurm.gpu_type is not None
    uses_gpus = trainer.accelerator != "cpu" and bool(asks_for_gpus or with_gpus or kinds is None)
    devices = asked_devices(trainer)
    if not uses_gpus or kinds is None:
        tasks = devices or 1
        cores = _plain_cores(kinds, tasks)
    else:
        tasks = devices or min((count for _, count in with_gpus), default=1)
        shares = [kind.cores // count for kind, count in with_gpus if count >= tasks]
        if not shares:
            most = max((count for _, count in with_gpus), default=0)
            raise UserError(
                f"the job needs {tasks} {slurm.gpu_type or 'GPU'} on a node, but nodes of "
                f"{slurm.partition or 'the default partition'} have at most {most}. Change "
                "slurm.partition, slurm.gpu_type, trainer.devices or trainer.accelerator."
            )
        cores = max(1, min(shares))
    return Resources(
        slurm.partition,
        trainer.num_nodes,
        tasks,
        tasks if uses_gpus else 0,
        cores if slurm.cpus_per_task == "auto" else slurm.cpus_per_task,
        _time_limit(kinds) if slurm.timeout_min == "auto" else slurm.timeout_min,
    )


def for_inference(
    trainer: TrainerSettings, slurm: SlurmSettings, kinds: list[NodeKind] | None
) -> Resources:
    """The devices of one training node, for one task that starts a process on each."""
    node = for_training(trainer, slurm, kinds)
    cores = node.tasks_per_node * node.cpus_per_task
    return replace(node, nodes=1, tasks_per_node=1, cpus_per_task=cores)


def for_earlier_stages(slurm: SlurmSettings, kinds: list[NodeKind] | None) -> Resources:
    cores, minutes = _plain_cores(kinds, tasks=1), _time_limit(kinds)
    # Values given for the training partition may be beyond what another one allows.
    if slurm.cpus_per_task != "auto":
        cores = min([slurm.cpus_per_task, *(kind.cores for kind in kinds or ())])
    if slurm.timeout_min != "auto":
        minutes = min(slurm.timeout_min, minutes)
    return Resources(slurm.cpu_partition or slurm.partition, 1, 1, 0, cores, minutes)


def _gpus(kind: NodeKind, gpu_type: str | None) -> int:
    return kind.gpus.get(gpu_type, 0) if gpu_type else sum(kind.gpus.values())


def _plain_cores(kinds: list[NodeKind] | None, tasks: int) -> int:
    return max(1, min([_MOST_AUTO_CORES_WITHOUT_GPU, *(k.cores // tasks for k in kinds or ())]))


def _time_limit(kinds: list[NodeKind] | None) -> int:
    limits = (kind.limit_minutes for kind in kinds or () if kind.limit_minutes)
    return min([_LONGEST_AUTO_MINUTES, *limits])
