"""Typed settings of Slurm jobs. None of them enters a key."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictBool

from asrflow.base.settings import Auto, Count, Positive, PositiveInt, Settings


def _one_line(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("should be one line of text")
    return text


# These go into `#SBATCH` lines, where a line break would start a command.
Line = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_one_line)]
OptionName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]*$")]


class ContainerSettings(Settings):
    image: Line | None
    runtime: Literal["pyxis", "apptainer", "singularity"]
    mounts: list[Line]
    python: Line


class SlurmSettings(Settings):
    array: PositiveInt | None
    partition: Line | None
    cpu_partition: Line | None
    account: Line | None
    qos: Line | None
    constraint: Line | None
    gpu_type: Line | None
    cpus_per_task: PositiveInt | Auto
    mem_gb: Positive | None
    timeout_min: PositiveInt | Auto
    signal_delay_s: Annotated[PositiveInt, Field(le=65535)]
    max_requeues: Count
    setup: list[str]
    additional_parameters: dict[OptionName, StrictBool | Line]
    srun_args: list[Line]
    container: ContainerSettings
