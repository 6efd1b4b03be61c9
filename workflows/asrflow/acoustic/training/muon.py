"""AdamW, with Muon's orthogonalised steps for the encoder's matrices.

torch's own Muon takes no convolutions and no other parameters beside the matrices, and always works
in bfloat16, a matrix at a time: on most CPUs that would cost more than the rest of the step.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from asrflow.acoustic.training.transforms.low_rank import is_matrix, small_weights

MOMENTUM = 0.95
# Each round takes a singular value s to as + bs³ + cs⁵, which draws it towards 1.
COEFFICIENTS = (3.4445, -4.775, 2.0315)
ROUNDS = 3
# The root mean square of a fully orthogonal step, over the learning rate. AdamW's is about 0.2.
STEP_SIZE = 0.4
# The root mean square of a matrix for which those steps are meant. Parakeet's is ten times this.
_USUAL_SIZE = 1 / 30
# Beside low-rank weights, a norm's or a filter's step over its size, and over the learning rate.
_SMALL_WEIGHTS_STEP = 10


def hidden_matrices(encoder: nn.Module) -> Iterator[tuple[torch.Tensor, float]]:
    """Each with a factor for its steps."""
    for name, layer in encoder.named_modules():
        if hasattr(layer, "lora_up"):
            yield from ((layer.lora_down, 1.0), (layer.lora_up, _size(layer.weight) / _USUAL_SIZE))
        elif is_matrix(name, layer):
            yield layer.weight, 1.0


def _small_weight_groups(encoder: nn.Module) -> list[dict[str, Any]]:
    """Their sizes differ a thousandfold. Each power of two is a group, with its own rate."""
    by_size = defaultdict(list)
    for weight in small_weights(encoder):
        by_size[round(math.log2(max(_size(weight), 1e-3)))].append(weight)
    return [
        {"params": weights, "weight_decay": 0.0, "lr_factor": _SMALL_WEIGHTS_STEP * 2.0**power}
        for power, weights in by_size.items()
    ]


def _size(weight: torch.Tensor) -> float:
    """The root mean square. Rounded, since a frozen matrix may be held so already."""
    return float(weight.detach().bfloat16().float().square().mean().sqrt())


class Muon(torch.optim.AdamW):
    """One optimiser for all the weights, so that clipping and loss scaling see them together."""

    def __init__(
        self, model: nn.Module, encoder: nn.Module, dtype: torch.dtype = torch.float32, **adamw: Any
    ) -> None:
        """`dtype` is that in which the steps are orthogonalised."""
        self._dtype = dtype
        self._by_shape: dict[torch.Size, list[torch.Tensor]] = defaultdict(list)
        self._factors = dict(hidden_matrices(encoder))
        for matrix in self._factors:
            self._by_shape[_wide(matrix).shape].append(matrix)
        small = set(small_weights(encoder))
        weights = [weight for weight in model.parameters() if weight not in small]
        groups = [
            {"params": [weight for weight in weights if weight.dim() > 1]},
            {"params": [weight for weight in weights if weight.dim() <= 1], "weight_decay": 0.0},
            *_small_weight_groups(encoder),
        ]
        super().__init__(groups, **adamw)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for matrices in self._by_shape.values():
            if moving := [matrix for matrix in matrices if matrix.grad is not None]:
                with torch.no_grad(), torch.autocast(moving[0].device.type, enabled=False):
                    self._move(moving)
        super().step()
        return loss

    def _move(self, matrices: list[torch.Tensor]) -> None:
        gradients = [matrix.grad for matrix in matrices]
        for matrix in matrices:
            # With no gradient left, AdamW passes it by.
            matrix.grad = None
            if not (state := self.state[matrix]):
                # AdamW loads no state without a step.
                state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(matrix)}
        momenta = [self.state[matrix]["momentum"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)
        steps = _orthogonalised(torch.stack([*map(_wide, gradients)]).to(self._dtype))
        lr, decay = (self.param_groups[0][name] for name in ("lr", "weight_decay"))
        size = lr * STEP_SIZE * steps.shape[2] ** 0.5
        torch._foreach_mul_(matrices, 1 - lr * decay)
        for matrix, step in zip(matrices, steps.float(), strict=True):
            _wide(matrix).sub_(step, alpha=size * self._factors[matrix])


def _wide(weight: torch.Tensor) -> torch.Tensor:
    matrix = weight.view(weight.shape[:2])
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


def _orthogonalised(x: torch.Tensor) -> torch.Tensor:
    """Newton-Schulz iteration, on a stack of wide matrices."""
    a, b, c = COEFFICIENTS
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    for _ in range(ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
