"""What training minimises: named losses, which add up. The step knows none of them.

Each file of this folder has a function `terms(job, model)`, which gives its `Term`s by name, or
none where the job does not ask for them.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pkgutil import iter_modules
from typing import NamedTuple, Self

from torch import Tensor, nn

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.data.loader import MicroBatch
from asrflow.acoustic.training.job import TrainJob


class Encoded(NamedTuple):
    """The encoder's pass over a micro-batch, which all terms share."""

    output: Tensor
    """[rows, width, frames]"""
    frames: Tensor
    layers: dict[int, Tensor]
    """[rows, frames, width], from each layer that a term reads."""


class Term(nn.Module):
    """Weights of its own train with the model's. They are in checkpoints, but not in the model."""

    layers: Sequence[int] = ()
    """The encoder's layers whose outputs it reads, counted from 0."""

    def forward(self, encoded: Encoded, batch: MicroBatch) -> Tensor:
        """Weighted, and summed over the rows."""
        raise NotImplementedError


class Objective(nn.Module):
    """Its parameters are all that a run can train: the model's, then the terms'."""

    def __init__(self, model: AcousticModel, terms: Mapping[str, Term]) -> None:
        super().__init__()
        self.model, self.nemo, self.terms = model, model.nemo, nn.ModuleDict(terms)

    @classmethod
    def of(cls, job: TrainJob, model: AcousticModel) -> Self:
        terms: dict[str, Term] = {}
        for file in iter_modules(__path__):
            terms |= import_module(f"{__name__}.{file.name}").terms(job, model)
        return cls(model, terms)

    def forward(self, batch: MicroBatch) -> dict[str, Tensor]:
        layers: dict[int, Tensor] = {}

        def keep(index: int, _layer: nn.Module, _inputs: object, output: Tensor) -> None:
            layers[index] = output

        with ExitStack() as hooks:
            for index in {index for term in self.terms.values() for index in term.layers}:
                layer = self.model.layers[index]
                hooks.enter_context(layer.register_forward_hook(partial(keep, index)))
            encoded = Encoded(*self.model.encode(batch.audio, batch.audio_lengths), layers)
        return {name: term(encoded, batch) for name, term in self.terms.items()}
