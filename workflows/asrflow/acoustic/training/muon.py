"""AdamW, with Muon's orthogonalised steps for the encoder's matrices.

torch's own Muon takes no convolutions and no other parameters beside the matrices, and always works
in bfloat16, a matrix at a time: on most CPUs that would cost more than the rest of the step.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

MOMENTUM = 0.95
# Each round takes a singular value s to as + bs³ + cs⁵, which draws it towards 1.
COEFFICIENTS = (3.4445, -4.775, 2.0315)
ROUNDS = 3
# The root mean square of a fully orthogonal step, over the learning rate. AdamW's is about 0.2.
STEP_SIZE = 0.4
# The root mean square of a matrix for which those steps are meant. Parakeet's is ten times this.
_USUAL_SIZE = 1 / 30


def hidden_matrices(encoder: nn.Module) -> Iterator[tuple[torch.Tensor, float]]:
    """Those of linear layers and pointwise convolutions, each with a factor for its steps.

    Positions are too few to fill a matrix's rank.
    """
    for name, layer in encoder.named_modules():
        if hasattr(layer, "lora_up"):
            # Rounded, since a frozen matrix may be held so already.
            size = float(layer.weight.detach().bfloat16().float().square().mean().sqrt())
            yield from ((layer.lora_down, 1.0), (layer.lora_up, size / _USUAL_SIZE))
        elif (isinstance(layer, nn.Linear) and not name.endswith("linear_pos")) or (
            isinstance(layer, nn.Conv1d) and layer.kernel_size == (1,)
        ):
            yield layer.weight, 1.0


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
        weights = list(model.parameters())
        groups = [
            {"params": [weight for weight in weights if weight.dim() > 1]},
            {"params": [weight for weight in weights if weight.dim() <= 1], "weight_decay": 0.0},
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
