"""A loss term with weights of its own: it learns to count a row's tokens from the first layer."""

from torch import nn

from asrflow.acoustic.training.objective import Term


class TokenCounts(Term):
    layers = (0,)

    def __init__(self, width):
        super().__init__()
        self.guess = nn.Linear(width, 1)

    def forward(self, encoded, batch):
        guesses = self.guess(encoded.layers[0].mean(1))[:, 0]
        return 1000 * (guesses - batch.token_lengths).abs().sum()


def terms(job, _model):
    return {"token_counts": TokenCounts(job.network["encoder"]["d_model"])}
