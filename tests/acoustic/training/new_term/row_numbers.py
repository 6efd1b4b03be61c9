"""A loss term with weights of its own: it learns to tell each row's number from the first layer."""

from torch import nn

from asrflow.acoustic.training.objective import Term


class RowNumbers(Term):
    layers = (0,)

    def __init__(self, width):
        super().__init__()
        self.guess = nn.Linear(width, 1)

    def forward(self, encoded, batch):
        guesses = self.guess(encoded.layers[0].mean(1))[:, 0]
        return 1000 * (guesses - batch.rows).abs().sum()


def terms(job, _model):
    return {"row_numbers": RowNumbers(job.network["encoder"]["d_model"])}
