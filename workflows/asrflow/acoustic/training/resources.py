"""The memory and the disk that a run takes, from its encoder's shape, before torch is loaded."""

import shutil
from typing import NamedTuple

from asrflow.acoustic.training.job import TrainJob
from asrflow.base.console import format_bytes
from asrflow.base.errors import UserError
from asrflow.base.memory import usable_memory

# Fixed, so that a CPU run's result does not depend on the memory that happens to be free.
_CPU_DEVICE_SECONDS = 120.0
# Seconds, times the encoder's width and depth: a minute for a 0.6B Parakeet.
_CPU_ACTIVATIONS = 60 * 1024 * 24
_LIBRARY_BYTES = 1e9
# For each frame, and each unit of a layer's width.
_ACTIVATION_BYTES = 130


def cpu_device_seconds(job: TrainJob) -> float:
    """The padded audio of a micro-batch on a CPU."""
    if job.batch.device_seconds != "auto":
        return job.batch.device_seconds
    encoder = job.network["encoder"]
    return min(_CPU_DEVICE_SECONDS, _CPU_ACTIVATIONS / (encoder["d_model"] * encoder["n_layers"]))


class _Sizes(NamedTuple):
    """Bytes of the layers' matrices in float32. The head and all else are left out."""

    model: int
    trained: int
    moments: int

    @classmethod
    def of(cls, job: TrainJob) -> "_Sizes":
        encoder, trainer = job.network["encoder"], job.trainer
        width, expansion = encoder["d_model"], encoder.get("ff_expansion_factor", 4)
        has_positions = encoder.get("self_attention_model") != "abs_pos"
        a_layer = trained = 4 * (4 * expansion + 7 + has_positions) * width**2
        if trainer.lora_rank:
            trained = 4 * (4 * expansion + 12) * width * trainer.lora_rank
        is_frozen = trainer.freeze_encoder_steps >= job.max_steps
        trained *= 0 if is_frozen else encoder["n_layers"] - trainer.freeze_layers
        moments = 1 if job.optim.name == "muon" else 2
        return cls(a_layer * encoder["n_layers"], trained, moments * trained)


def expected_needs(job: TrainJob) -> dict[str, int]:
    """At the peak of a run on a CPU."""
    (model, trained, moments), encoder = _Sizes.of(job), job.network["encoder"]
    stride = job.network["preprocessor"].get("window_stride", 0.01)
    seconds = min(job.batch.seconds, cpu_device_seconds(job))
    frames = seconds / stride / encoder.get("subsampling_factor", 4)
    layers = encoder["n_layers"] - job.trainer.freeze_layers
    activations = _ACTIVATION_BYTES * frames * layers * encoder["d_model"]
    # Half a model more, for its matrices in bf16.
    memory = _LIBRARY_BYTES + 1.5 * model + trained + moments + activations
    best = job.checkpoint.average_best + 1 + job.trainer.compare_with_start
    saved = job.checkpoint.keep_last * (trained + moments) + best * trained
    # The result is written to the run's folder, and copied into the store.
    result = model + (0 if job.trainer.lora_rank else moments)
    return {"memory_bytes": round(memory), "disk_bytes": saved + 2 * result}


def require_room(job: TrainJob, on_gpu: bool) -> None:
    """Refuse only what cannot fit whatever the precision and the batches."""
    model, trained, moments = _Sizes.of(job)
    least = model if on_gpu else max(model, (model + trained) // 2 + trained + moments)
    least += round(_LIBRARY_BYTES / 2)
    if least > (limit := usable_memory()):
        raise UserError(
            f"training needs at least {format_bytes(least)} of memory, and this process may have "
            f"{format_bytes(limit)}. Allow it more, choose a smaller model, or train less of a "
            "parent with trainer.lora_rank=16 or trainer.freeze_layers."
        )
    written = sum(file.stat().st_size for file in job.run_folder.rglob("*") if file.is_file())
    least, disk = 2 * model + 2 * trained + moments - written, shutil.disk_usage(job.workspace)
    # Some network file systems report no size at all.
    if disk.total and least > disk.free:
        raise UserError(
            f"training needs at least {format_bytes(least)} of disk, and {job.workspace} has "
            f"{format_bytes(disk.free)} free. Free some space, or set root= to a larger disk."
        )
