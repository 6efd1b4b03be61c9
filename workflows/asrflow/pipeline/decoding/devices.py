"""Where `evaluate` and `transcribe` put their replicas of the model."""

from asrflow.config.schema import Config
from asrflow.pipeline.making_rows.inference import devices_of


def replica_devices(config: Config, tasks: int) -> list[str]:
    """Each GPU that there is a task for, or else the CPU once: torch itself uses its cores."""
    return [*dict.fromkeys(devices_of(config))][: max(1, tasks)]
