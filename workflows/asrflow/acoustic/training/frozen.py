"""The parent's weights that a run never changes. Its file holds them, so checkpoints do not."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.model.transfer import ParentWeights
from asrflow.acoustic.training.job import TrainJob
from asrflow.base.errors import UserError
from asrflow.base.files import digest_file
from asrflow.base.memory import release_memory

_MATRIX = re.compile(r"layers\..*\.(linear|pointwise_conv)\w+\.weight")


class ParentFile(NamedTuple):
    path: str
    digest: str

    def weights(self) -> ParentWeights:
        path = Path(self.path)
        if not path.is_file() or digest_file(path) != self.digest:
            raise UserError(
                f"the run's frozen weights are those of {path}, which is gone or has changed. "
                "Put back the file that the run began with."
            )
        return ParentWeights(path)


class FrozenWeights:
    def __init__(self, model: AcousticModel, job: TrainJob, precision: str) -> None:
        """For a model in which all that will ever train requires a gradient."""
        self._model = model
        self._weights = {
            name: weight
            for name, weight in model.encoder.named_parameters(remove_duplicate=False)
            # `CentredInput` changes the first convolution, frozen or not.
            if job.init_from and not weight.requires_grad and "pre_encode.conv.0." not in name
        }
        self.parent = None
        if job.init_from and self._weights:
            self.parent = ParentFile(str(job.init_from), digest_file(job.init_from))
        # Autocast would round these again in every step, and keep both forms.
        self.rounded = {
            name: weight
            for name, weight in self._weights.items()
            if precision == "bf16-mixed" and _MATRIX.fullmatch(name)
        }
        for weight in self.rounded.values():
            weight.data = weight.data.bfloat16()
        if self.parent:
            release_memory()

    def the_others(self) -> dict[str, Any]:
        """The model's state without them."""
        frozen = {f"encoder.{name}" for name in self._weights}
        return {name: w for name, w in self._model.nemo.state_dict().items() if name not in frozen}

    def make_exact(self) -> None:
        """Put the parent's own values in place of the rounded ones, in a model on the CPU."""
        if not (self.parent and self.rounded):
            return
        for weight in self.rounded.values():
            weight.data = torch.empty(0)
        release_memory()
        exact = self.parent.weights().within("encoder")
        for name, weight in self.rounded.items():
            weight.data = exact[name].float()
