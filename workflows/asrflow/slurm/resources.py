"""What a job asks Slurm for, worked out from `trainer.*` and the partition's nodes."""

import re
from dataclasses import dataclass, replace

from asrflow.acoustic.settings import TrainerSettings
from asrflow.acoustic.training.distributed.placement import asked_devices
from asrflow.base.console import warn
from asrflow.base.errors import UserError
from asrflow.config.schema import Config
from asrflow.config.slurm import SlurmSettings
from asrflow.slurm.client import NodeKind, gpus_in

_LONGEST_AUTO_MINUTES = 24 * 60
_MOST_AUTO_CORES_WITHOUT_GPU = 8
_MIG_SLICE = re.compile(r"\dg\.\d+gb")


@dataclass(frozen=True)
class Resources:
    partition: str | None
    nodes: int
    tasks_per_node: int
    gpus_per_node: int
    cpus_per_task: int
    minutes: int
    gpu_type: str | None = None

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
    in_gres = gpus_in_gres(slurm)
    named_type = slurm.gpu_type or next(iter(in_gres), None) or None
    has_gpus = kinds is None or any(kind.gpus for kind in kinds)
    asks_for_gpus = trainer.accelerator in ("gpu", "cuda") or named_type or in_gres
    uses_gpus = trainer.accelerator != "cpu" and bool(asks_for_gpus or has_gpus)
    devices = asked_devices(trainer) or (uses_gpus and sum(in_gres.values())) or None
    if not uses_gpus or kinds is None:
        tasks, gpu_type = devices or 1, named_type
        cores = _plain_cores(kinds, tasks)
    else:
        gpu_type = named_type or _type_beside_slices(kinds)
        tasks, cores = _gpus_and_cores(devices, gpu_type, slurm, kinds)
    return Resources(
        slurm.partition,
        trainer.num_nodes,
        tasks,
        tasks if uses_gpus else 0,
        cores if slurm.cpus_per_task == "auto" else slurm.cpus_per_task,
        _time_limit(kinds) if slurm.timeout_min == "auto" else slurm.timeout_min,
        gpu_type,
    )


def for_chain(config: Config, cpu: Resources, kinds: list[NodeKind] | None) -> dict[str, Resources]:
    """The jobs that follow a run's preparation, by their part."""
    training = for_training(config.trainer, config.slurm, kinds)
    if not training.gpus_per_node:
        return {"train": training}  # it leaves nothing idle by going on to the end
    return {"train": training, "evaluate": _for_evaluation(config, cpu, kinds)}


def for_inference(
    trainer: TrainerSettings, slurm: SlurmSettings, kinds: list[NodeKind] | None
) -> Resources:
    """The devices of one training node, for one task that starts a process on each."""
    node = for_training(trainer, slurm, kinds)
    cores = node.tasks_per_node * node.cpus_per_task
    return replace(node, nodes=1, tasks_per_node=1, cpus_per_task=cores)


def _for_evaluation(config: Config, cpu: Resources, kinds: list[NodeKind] | None) -> Resources:
    """No GPU unless `decoding.device` names one. `kinds` are those of the training partition."""
    device, _, index = config.decoding.device.partition(":")
    if device != "cuda":
        return cpu
    trainer = config.trainer.model_copy(update={"devices": int(index or 0) + 1})
    return for_inference(trainer, config.slurm, kinds)


def without_gpus(slurm: SlurmSettings, kinds: list[NodeKind] | None) -> Resources:
    cores, minutes = _plain_cores(kinds, tasks=1), _time_limit(kinds)
    # Values given for the training partition may be beyond what another one allows.
    if slurm.cpus_per_task != "auto":
        cores = min([slurm.cpus_per_task, *(kind.cores for kind in kinds or ())])
    if slurm.timeout_min != "auto":
        minutes = min(slurm.timeout_min, minutes)
    return Resources(slurm.cpu_partition or slurm.partition, 1, 1, 0, cores, minutes)


def gpus_in_gres(slurm: SlurmSettings) -> dict[str, int]:
    """The GPUs that the user's own `--gres` asks for."""
    return gpus_in(str(slurm.additional_parameters.get("gres", "")))


def _type_beside_slices(kinds: list[NodeKind]) -> str | None:
    """To a request that names no type, Slurm may give a MIG slice in place of a GPU."""
    types = sorted({name for kind in kinds for name in kind.gpus})
    whole = [name for name in types if not _MIG_SLICE.search(name)]
    if len(whole) == len(types) or not whole:
        return None
    if len(whole) == 1 and whole[0]:
        return whole[0]
    warn(f"the job may be given MIG slices. Set slurm.gpu_type to one of: {', '.join(types)}.")
    return None


def _gpus_and_cores(
    devices: int | None, gpu_type: str | None, slurm: SlurmSettings, kinds: list[NodeKind]
) -> tuple[int, int]:
    """The GPUs to take on each node, and the cores for each of them."""
    counts = [(kind, count) for kind in kinds if (count := _whole_gpus(kind, gpu_type))]
    offered = [kind for kind in kinds for name in kind.gpus if gpu_type in (None, name)]
    if offered and not counts:
        if devices not in (None, 1):
            raise UserError(
                f"the job needs {devices} GPUs on a node, but would get MIG slices, which NCCL "
                "cannot join. Set trainer.devices=1, or change slurm.partition or slurm.gpu_type."
            )
        return 1, max(1, min(kind.cores // sum(kind.gpus.values()) for kind in offered))
    tasks = devices or min((count for _, count in counts), default=1)
    shares = [kind.cores // count for kind, count in counts if count >= tasks]
    if not shares:
        most = max((count for _, count in counts), default=0)
        raise UserError(
            f"the job needs {tasks} {gpu_type or 'GPU'} on a node, but nodes of "
            f"{slurm.partition or 'the default partition'} have at most {most}. Change "
            "slurm.partition, slurm.gpu_type, trainer.devices or trainer.accelerator."
        )
    return tasks, max(1, min(shares))


def _whole_gpus(kind: NodeKind, gpu_type: str | None) -> int:
    names = (name for name in kind.gpus if not _MIG_SLICE.search(name))
    return sum(kind.gpus[name] for name in names if gpu_type in (None, name))


def _plain_cores(kinds: list[NodeKind] | None, tasks: int) -> int:
    return max(1, min([_MOST_AUTO_CORES_WITHOUT_GPU, *(k.cores // tasks for k in kinds or ())]))


def _time_limit(kinds: list[NodeKind] | None) -> int:
    limits = (kind.limit_minutes for kind in kinds or () if kind.limit_minutes)
    return min([_LONGEST_AUTO_MINUTES, *limits])
