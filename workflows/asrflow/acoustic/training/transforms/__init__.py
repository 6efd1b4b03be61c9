"""Changes to NeMo's model that last while it trains. It is saved only once they have ended.

A transform is a context manager. What it adds, it takes off or merges into the weights as it ends.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.transforms.cpu import faster_on_cpu
from asrflow.acoustic.training.transforms.distortion import distorting
from asrflow.acoustic.training.transforms.gpu import features_without_waiting
from asrflow.acoustic.training.transforms.low_rank import low_rank
from asrflow.acoustic.training.transforms.norm import RunningNorms
from asrflow.acoustic.training.transforms.runner import LayerRunner


@dataclass(frozen=True)
class TransformSettings:
    """A checkpoint holds them, since its weights are those of the transformed model."""

    fast_cpu_layers: bool = False
    distortion: float = 0
    keeps_time: bool = False
    """Whether distortion must leave each frame in its place, for a teacher's targets."""
    feature_mean: float = 0
    recompute_activations: bool | Literal["auto"] = False
    lora_rank: int = 0
    freeze_layers: int = 0
    seed: int = 0

    @classmethod
    def of(cls, job: TrainJob) -> Self:
        trainer = job.trainer
        return cls(
            fast_cpu_layers=trainer.fast_cpu_layers,
            distortion=job.augment.distortion,
            keeps_time=bool(job.targets_folder),
            feature_mean=trainer.feature_mean or 0,
            recompute_activations=trainer.recompute_activations,
            lora_rank=trainer.lora_rank,
            freeze_layers=trainer.freeze_layers,
            seed=job.sampling_seed,
        )


class Transforms(NamedTuple):
    """Those that a step has dealings with."""

    norms: RunningNorms
    runner: LayerRunner


@contextmanager
def transformed(model: AcousticModel, settings: TransformSettings) -> Iterator[Transforms]:
    """Move the model to its device first."""
    norms = RunningNorms(model.layers)
    runner = LayerRunner(model.layers, settings.recompute_activations)
    transforms = [norms.in_place(), runner.in_place()]
    if model.device.type == "cuda":
        transforms.append(features_without_waiting(model.featurizer))
    elif settings.fast_cpu_layers:
        transforms.append(faster_on_cpu(model.nemo))
    if settings.distortion:
        masks = model.nemo.spec_augmentation
        how = settings.distortion, settings.feature_mean, settings.keeps_time
        transforms.append(distorting(masks, *how))
    if settings.lora_rank:
        layers = model.layers[settings.freeze_layers :]
        transforms.append(low_rank(layers, settings.lora_rank, settings.seed))
    with ExitStack() as stack:
        for transform in transforms:
            stack.enter_context(transform)
        yield Transforms(norms, runner)
