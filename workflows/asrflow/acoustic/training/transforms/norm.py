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

from asrflow.acoustic.training.transforms.forwards import replaced_in_training

_MOMENTUM = 0.1


def _by_running_statistics(norm: nn.BatchNorm1d, x: Tensor) -> Tensor:
    """Sets `norm.moments`: the frames' number, and the sums of their deviations and squares."""
    with torch.no_grad():
        frames = x.movedim(1, -1).flatten(0, -2).float()
        is_speech = ~norm.padding.reshape(-1, 1)
        deviations = (frames - norm.running_mean) * is_speech
        count = is_speech.sum(0, dtype=frames.dtype).expand(norm.num_features)
        # Set and not added to, since a layer may be run again for its gradient.
        norm.moments.copy_(torch.stack([count, deviations.sum(0), deviations.square().sum(0)]))
    statistics = norm.running_mean, norm.running_var
    return functional.batch_norm(x, *statistics, norm.weight, norm.bias, eps=norm.eps)


def _note_padding(layer: nn.Module, _arguments: Any, keywords: dict[str, Any]) -> None:
    layer.conv.batch_norm.padding = keywords["pad_mask"]


class RunningNorms:
    """Gathers a step's moments. `sums` is to be summed over the ranks before `update`."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        """For those of these Conformer layers that have batch norm."""
        self._layers = [each for each in layers if type(each.conv.batch_norm) is nn.BatchNorm1d]
        self._norms = [layer.conv.batch_norm for layer in self._layers]
        self._moments = [norm.weight.new_zeros(3, norm.num_features) for norm in self._norms]
        self.sums = [torch.stack(self._moments)] if self._norms else []

    @contextmanager
    def in_place(self) -> Iterator[None]:
        forwards = dict.fromkeys(self._norms, _by_running_statistics)
        with replaced_in_training(forwards), ExitStack() as undo:
            for layer, norm, moments in zip(self._layers, self._norms, self._moments, strict=True):
                # On the layer itself, where a compiled graph takes them as inputs.
                norm.moments, norm.padding = moments, None
                undo.callback(delattr, norm, "moments")
                undo.callback(delattr, norm, "padding")
                undo.enter_context(layer.register_forward_pre_hook(_note_padding, with_kwargs=True))
            yield

    def clear(self) -> None:
        for sums in self.sums:
            sums.zero_()

    def add_micro_batch(self) -> None:
        for sums in self.sums:
            sums += torch.stack(self._moments)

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
