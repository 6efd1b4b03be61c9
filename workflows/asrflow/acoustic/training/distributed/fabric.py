"""Lightning's Fabric for one rank: its precision, and DDP where there are others."""

from typing import Any

from lightning.fabric import Fabric
from lightning.fabric.plugins import MixedPrecision, Precision
from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.fabric.strategies import DDPStrategy, SingleDeviceStrategy

from asrflow.acoustic.training.distributed.rank import Rank


class _Autocast(MixedPrecision):
    def convert_input(self, data: Any) -> Any:
        """Fabric would round the audio to 16 bits too."""
        return data


class _Started(TorchElasticEnvironment):
    """Every launcher here sets torchrun's variables."""

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Nodes may differ in their numbers of ranks."""


def fabric_of(rank: Rank) -> Fabric:
    """For a rank that has joined the others."""
    device, is_mixed = rank.device, rank.precision != "32-true"
    precision = _Autocast(rank.precision, device.type) if is_mixed else Precision()
    # With no environment given, it would read Slurm's variables itself.
    strategy, environment = SingleDeviceStrategy(device), LightningEnvironment()
    if rank.world_size > 1:
        # The ranks have the first one's weights already, and batch norm's statistics stay equal.
        strategy = DDPStrategy(broadcast_buffers=False, init_sync=False)
        environment = _Started()
    devices = range(rank.local_world_size) if rank.world_size > 1 else [device.index]
    fabric = Fabric(
        accelerator=device.type,
        devices=len(devices) if device.index is None else list(devices),
        strategy=strategy,
        plugins=[precision, environment],
    )
    fabric.launch()
    return fabric
