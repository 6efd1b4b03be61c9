"""Which agent starts which ranks."""

import os
from collections import Counter
from collections.abc import Sequence

from asrflow.acoustic.settings import TrainerSettings
from asrflow.acoustic.training.distributed.rendezvous import LOOPBACK, Agent
from asrflow.base.errors import UserError


def place_ranks(
    trainer: TrainerSettings, agents: Sequence[Agent], gpus: int
) -> list[list[dict[str, str]]]:
    """For each agent, the environment of each of its ranks. `gpus` counts those of one node."""
    agents_on = Counter(agent.node for agent in agents)
    if trainer.num_nodes not in (1, len(agents_on)):
        raise UserError(
            f"trainer.num_nodes={trainer.num_nodes}, but the command was started on "
            f"{len(agents_on)}. Use `asrflow submit`, or start it on every node with srun or "
            "torchrun."
        )
    devices = {node: _devices(trainer, count, gpus) for node, count in agents_on.items()}
    first = agents[0]
    shared = {
        "WORLD_SIZE": sum(devices.values()),
        "MASTER_ADDR": LOOPBACK if len(devices) == 1 else os.environ.get("MASTER_ADDR", first.host),
        "MASTER_PORT": first.port,
    }
    placed: Counter[int] = Counter()
    environments: list[list[dict[str, str]]] = []
    for agent in agents:
        environments.append([])
        for _ in range(devices[agent.node] // agents_on[agent.node]):
            own = {
                "RANK": placed.total(),
                "LOCAL_RANK": placed[agent.node],
                "LOCAL_WORLD_SIZE": devices[agent.node],
            }
            environments[-1].append({name: str(value) for name, value in (shared | own).items()})
            placed[agent.node] += 1
    return environments


def asked_devices(trainer: TrainerSettings) -> int | None:
    """None for `auto`, and for Lightning's -1, which means the same."""
    return None if trainer.devices in ("auto", -1) else int(trainer.devices)


def _devices(trainer: TrainerSettings, agents: int, gpus: int) -> int:
    devices = asked_devices(trainer) or (agents if agents > 1 else gpus or 1)
    if devices % agents:
        raise UserError(
            f"trainer.devices={devices}, but the command was started {agents} times on one node. "
            "Start it once on each node, or once for each device."
        )
    if gpus and devices > gpus:
        raise UserError(
            f"{devices} ranks on a node need as many GPUs, but this process sees {gpus}. Lower "
            "trainer.devices; under Slurm, ask with --gpus-per-node rather than --gpus-per-task."
        )
    return devices
