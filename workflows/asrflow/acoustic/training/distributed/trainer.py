"""Lightning's trainer for ranks that have already been started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from asrflow.acoustic.training.distributed.rank import Placement

# Ranks wait this long for one another, as while the leader writes to slow storage.
_PATIENCE = timedelta(hours=1)


class _StartedRanks(LightningEnvironment):
    """Keeps Lightning from starting processes, and from reading Slurm's variables itself."""

    def __init__(self, placement: Placement) -> None:
        super().__init__()
        self._placement = placement

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return self._placement.world_size

    def global_rank(self) -> int:
        return self._placement.rank

    def local_rank(self) -> int:
        return self._placement.local_rank

    def node_rank(self) -> int:
        return self._placement.rank // self._placement.local_world_size

    def teardown(self) -> None:
        """The base class deletes WORLD_SIZE from the environment."""


@contextmanager
def join_ranks(placement: Placement) -> Iterator[None]:
    """Lightning would join only in `fit`, which a run that resumes at its end never calls."""
    if placement.world_size == 1:
        yield
        return
    backend = "nccl" if placement.device.type == "cuda" else "gloo"
    dist.init_process_group(
        backend, rank=placement.rank, world_size=placement.world_size, timeout=_PATIENCE
    )
    yield
    # Not after a failure: it would wait for ranks that are stuck in an exchange.
    dist.barrier()
    dist.destroy_process_group()


def make_trainer(
    placement: Placement, steps: int, callback: Callback, folder: os.PathLike[str]
) -> Trainer:
    strategy: Any = SingleDeviceStrategy(placement.device)
    if placement.world_size > 1:
        strategy = DDPStrategy(broadcast_buffers=False)
    return Trainer(
        accelerator=placement.device.type,
        devices=placement.local_world_size,
        num_nodes=placement.world_size // placement.local_world_size,
        strategy=strategy,
        plugins=[_StartedRanks(placement)],
        precision=placement.precision,
        max_steps=steps,
        max_epochs=1,
        callbacks=[callback],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
        default_root_dir=folder,
    )
