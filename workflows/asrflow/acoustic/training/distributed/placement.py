"""How many ranks each process of a launch starts."""

from asrflow.acoustic.gpus import gpus_fed_by
from asrflow.acoustic.settings import TrainerSettings
from asrflow.acoustic.training.distributed.environment import Place
from asrflow.acoustic.training.job import TrainJob
from asrflow.base.console import note
from asrflow.base.errors import UserError


def asked_devices(trainer: TrainerSettings) -> int | None:
    """None for `auto` and for Lightning's -1, which leave the number to the machine."""
    return None if trainer.devices in ("auto", -1) else int(trainer.devices)


def ranks_for_each_process(job: TrainJob, place: Place, gpus: int) -> int:
    """`gpus` counts those of one node."""
    trainer, processes = job.trainer, place.count_on_node
    if trainer.num_nodes not in (1, place.nodes):
        raise UserError(
            f"trainer.num_nodes={trainer.num_nodes}, but the command was started on "
            f"{place.nodes}. Use `asrflow submit`, or start it on every node with srun or torchrun."
        )
    devices = asked_devices(trainer) or (processes if processes > 1 else gpus or 1)
    if devices % processes:
        raise UserError(
            f"trainer.devices={devices}, but the command was started {processes} times on one "
            "node. Start it once on each node, or once for each device."
        )
    if gpus and devices > gpus:
        raise UserError(
            f"{devices} ranks on a node need as many GPUs, but this process sees {gpus}. Lower "
            "trainer.devices; under Slurm, ask with --gpus-per-node rather than --gpus-per-task."
        )
    each = devices // processes
    return _fitted_to_the_batch(job, each, place.count) if gpus else each


def _fitted_to_the_batch(job: TrainJob, each: int, processes: int) -> int:
    fed = gpus_fed_by(job.batch.seconds, job.network["encoder"]["subsampling_factor"])
    if (offered := each * processes) <= fed:
        return each
    why = f"a step of {job.batch.seconds:g} s keeps about {fed} busy (batch.scale enlarges it)"
    if job.trainer.devices != "auto" or each == 1:
        note(f"Training on {offered} GPUs, though {why}.")
        return each
    each = max(1, fed // processes)
    note(f"Training on {each * processes} of {offered} GPUs: {why}. trainer.devices=-1 takes all.")
    return each
