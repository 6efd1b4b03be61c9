"""Which process starts which ranks."""

import os
from collections import Counter
from collections.abc import Sequence

from asrflow.acoustic.settings import TrainerSettings
from asrflow.acoustic.training.distributed.team import LOOPBACK, Member
from asrflow.base.errors import UserError


def place_ranks(
    trainer: TrainerSettings, members: Sequence[Member], gpus: int
) -> list[list[dict[str, str]]]:
    """For each member, the environment of each of its ranks. `gpus` counts those of one node."""
    members_on = Counter(member.node for member in members)
    if trainer.num_nodes not in (1, len(members_on)):
        raise UserError(
            f"trainer.num_nodes={trainer.num_nodes}, but the command was started on "
            f"{len(members_on)}. Use `asrflow submit`, or start it on every node with srun or "
            "torchrun."
        )
    devices = {node: _devices(trainer, count, gpus) for node, count in members_on.items()}
    first = members[0]
    shared = {
        "WORLD_SIZE": sum(devices.values()),
        "MASTER_ADDR": LOOPBACK if len(devices) == 1 else os.environ.get("MASTER_ADDR", first.host),
        "MASTER_PORT": first.port,
    }
    placed: Counter[int] = Counter()
    environments: list[list[dict[str, str]]] = []
    for member in members:
        environments.append([])
        for _ in range(devices[member.node] // members_on[member.node]):
            own = {
                "RANK": placed.total(),
                "LOCAL_RANK": placed[member.node],
                "LOCAL_WORLD_SIZE": devices[member.node],
            }
            environments[-1].append({name: str(value) for name, value in (shared | own).items()})
            placed[member.node] += 1
    return environments


def asked_devices(trainer: TrainerSettings) -> int | None:
    """None for `auto`, and for Lightning's -1, which means the same."""
    return None if trainer.devices in ("auto", -1) else int(trainer.devices)


def _devices(trainer: TrainerSettings, copies: int, gpus: int) -> int:
    devices = asked_devices(trainer) or (copies if copies > 1 else gpus or 1)
    if devices % copies:
        raise UserError(
            f"trainer.devices={devices}, but {copies} copies of the command were started on one "
            "node. Start one on each node, or one for each device."
        )
    if gpus and devices > gpus:
        raise UserError(
            f"{devices} ranks on a node need as many GPUs, but this process sees {gpus}. Lower "
            "trainer.devices; under Slurm, ask with --gpus-per-node rather than --gpus-per-task."
        )
    return devices
