"""Lightning's trainer for ranks that have already been started."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from asrflow.acoustic.training.distributed.rank import Rank

# Ranks wait this long for one another, as while the first writes to slow storage.
_PATIENCE = timedelta(hours=1)


class _StartedRanks(LightningEnvironment):
    """Keeps Lightning from starting processes, and from reading Slurm's variables itself."""

    def __init__(self, rank: Rank) -> None:
        super().__init__()
        self._rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return self._rank.world_size

    def global_rank(self) -> int:
        return self._rank.index

    def local_rank(self) -> int:
        return self._rank.local_index

    def node_rank(self) -> int:
        return self._rank.index // self._rank.local_world_size

    def teardown(self) -> None:
        """The base class deletes WORLD_SIZE from the environment."""


@contextmanager
def join_ranks(rank: Rank) -> Iterator[None]:
    """Lightning would join only in `fit`, which a run that resumes at its end never calls."""
    if rank.world_size == 1:
        yield
        return
    backend = "nccl" if rank.device.type == "cuda" else "gloo"
    dist.init_process_group(backend, rank=rank.index, world_size=rank.world_size, timeout=_PATIENCE)
    yield
    # Not after a failure: it would wait for ranks that are stuck in an exchange.
    dist.barrier()
    dist.destroy_process_group()


def make_trainer(rank: Rank, folder: Path) -> Trainer:
    strategy = SingleDeviceStrategy(rank.device)
    if rank.world_size > 1:
        strategy = DDPStrategy(broadcast_buffers=False)
    return Trainer(
        accelerator=rank.device.type,
        devices=rank.local_world_size,
        num_nodes=rank.world_size // rank.local_world_size,
        strategy=strategy,
        plugins=[_StartedRanks(rank)],
        precision=rank.precision,
        max_epochs=1,  # the loader serves every step that is left
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
        default_root_dir=folder,
    )
