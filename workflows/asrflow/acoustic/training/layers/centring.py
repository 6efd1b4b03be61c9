"""Learning from features that are not normalised, as a streaming model must.

Log-mel energies lie far from zero, so a small change to a weight of the first convolution moves
its whole output. The optimiser therefore steps in the weights that the same layer would have if
the features were centred and scaled, while the model always holds those for the raw features.
"""

import torch
from torch import nn

_SPREAD = 3.0  # of log-mel energies about their mean


class CentredInput:
    def __init__(self, encoder: nn.Module, mean: float) -> None:
        self._layer, self._mean = encoder.pre_encode.conv[0], mean

    @torch.no_grad()
    def to_centred(self) -> None:
        weight, bias = self._layer.weight, self._layer.bias
        if weight.grad is not None:
            weight.grad.sub_(bias.grad.view(-1, 1, 1, 1), alpha=self._mean).div_(_SPREAD)
        bias.add_(weight.sum((1, 2, 3)), alpha=self._mean)
        weight.mul_(_SPREAD)

    @torch.no_grad()
    def to_raw(self) -> None:
        weight, bias = self._layer.weight, self._layer.bias
        weight.div_(_SPREAD)
        bias.sub_(weight.sum((1, 2, 3)), alpha=self._mean)
