"""Learning from the transcripts: the head's loss, and InterCTC."""

from torch import Tensor

from asrflow.acoustic.heads import Head, head_of
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.data.loader import MicroBatch
from asrflow.acoustic.training.job import TrainJob
from asrflow.acoustic.training.objective import Encoded, Term


class HeadLoss(Term):
    """On the encoder's output, or on that of `layer`."""

    def __init__(
        self, head: Head, model: AcousticModel, weight: float, layer: int | None = None
    ) -> None:
        super().__init__()
        self._head, self._model, self._weight = head, model, weight
        self.layers = [] if layer is None else [layer]

    def forward(self, encoded: Encoded, batch: MicroBatch) -> Tensor:
        states = encoded.layers[self.layers[0]].mT if self.layers else encoded.output
        targets = batch.tokens, batch.token_lengths
        return self._weight * self._head.loss(self._model, states, encoded.frames, *targets)


def terms(job: TrainJob, model: AcousticModel) -> dict[str, Term]:
    """InterCTC takes its share of the loss from decoding the encoder's middle layer."""
    head, share = head_of(job.network), job.trainer.interctc_weight
    found: dict[str, Term] = {"head": HeadLoss(head, model, 1 - share)}
    if share:
        found["interctc"] = HeadLoss(head, model, share, (len(model.layers) - 1) // 2)
    return found
