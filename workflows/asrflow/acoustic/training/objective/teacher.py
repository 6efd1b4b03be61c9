"""Learning from a teacher: each of the student's frames predicts the teacher's state then."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from asrflow.acoustic.model.info import frame_factor
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.data.loader import MicroBatch
from asrflow.acoustic.training.data.targets import TargetReader
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.objective import Encoded, Term


class StateRegression(Term):
    def __init__(self, own_width: int, width: int, weight: float) -> None:
        super().__init__()
        self.projection, self._weight = nn.Linear(own_width, width), weight

    def forward(self, encoded: Encoded, batch: MicroBatch) -> Tensor:
        predicted = self.projection(encoded.output.mT).float()
        targets = torch.zeros_like(predicted)  # for a batch that is made up
        if batch.targets is not None:
            extra = predicted.shape[1] - batch.targets.shape[1]
            targets = functional.pad(batch.targets, (0, 0, 0, extra))
        errors = functional.mse_loss(predicted, targets, reduction="none").mean(2)
        is_speech = torch.arange(errors.shape[1], device=errors.device) < encoded.frames[:, None]
        return self._weight * (errors * is_speech).sum()


def terms(job: TrainJob, model: AcousticModel) -> dict[str, Term]:
    if not job.targets_folder:
        return {}
    width = TargetReader(job.targets_folder).width
    # The setting is for each second, so that one value suits all frame rates.
    weight = job.teacher_weight * frame_factor(job.network) / 100
    return {"teacher": StateRegression(model.encoder._feat_out, width, weight)}
