"""Batch norm that does not depend on how a step's rows are shared out.

Each frame is normalised by the running statistics, as at inference. After the step they move
towards those of all its frames, whichever micro-batch or rank these were in.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_MOMENTUM = 0.1


class _RunningNorm(nn.BatchNorm1d):
    padding: Tensor
    """[rows, frames] of the micro-batch."""
    moments: Tensor
    """The frames' number, and the sums of their deviations and of the squares of those."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            with torch.no_grad():
                frames = x.movedim(1, -1).flatten(0, -2).float()
                is_speech = ~self.padding.reshape(-1, 1)
                deviations = (frames - self.running_mean) * is_speech
                count = is_speech.sum(0, dtype=frames.dtype).expand(self.num_features)
                moments = [count, deviations.sum(0), deviations.square().sum(0)]
                # Set and not added to, since a layer may be run again for its gradient.
                self.moments.copy_(torch.stack(moments))
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)


def _note_padding(layer: nn.Module, _arguments: Any, keywords: dict[str, Any]) -> None:
    layer.conv.batch_norm.padding = keywords["pad_mask"]


class RunningNorms:
    """Gathers a step's moments. `sums` is to be summed over the ranks before `update`."""

    def __init__(self, norms: Sequence[nn.BatchNorm1d]) -> None:
        self._norms = norms
        self.sums = [torch.stack([norm.moments for norm in norms])] if norms else []

    def clear(self) -> None:
        for sums in self.sums:
            sums.zero_()

    def add_micro_batch(self) -> None:
        for sums in self.sums:
            sums += torch.stack([norm.moments for norm in self._norms])

    @torch.no_grad()
    def update(self, steps_before: int | None) -> None:
        """`steps_before` is for a fresh model, whose first statistics mean nothing."""
        # Frozen layers are the lowest.
        if not (norms := [norm for norm in self._norms if norm.training]):
            return
        momentum = _MOMENTUM if steps_before is None else max(_MOMENTUM, 1 / (steps_before + 1))
        count, deviations, squares = self.sums[0][-len(norms) :].unbind(1)
        shifts = deviations / count
        variances = (squares / count - shifts.square()).clamp_(min=0)
        means = [norm.running_mean for norm in norms]
        earlier_variances = [norm.running_var for norm in norms]
        torch._foreach_add_(means, shifts.unbind(), alpha=momentum)
        torch._foreach_lerp_(earlier_variances, variances.unbind(), momentum)


@contextmanager
def running_norms(layers: Sequence[nn.Module]) -> Iterator[RunningNorms]:
    """For those of these Conformer layers that have batch norm."""
    layers = [layer for layer in layers if type(layer.conv.batch_norm) is nn.BatchNorm1d]
    with ExitStack() as undo:
        for layer in layers:
            norm = layer.conv.batch_norm
            norm.__class__ = _RunningNorm
            undo.callback(setattr, norm, "__class__", nn.BatchNorm1d)
            norm.moments = torch.zeros(3, norm.num_features, device=norm.weight.device)
            undo.enter_context(layer.register_forward_pre_hook(_note_padding, with_kwargs=True))
        yield RunningNorms([layer.conv.batch_norm for layer in layers])
