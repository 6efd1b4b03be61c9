"""Low-rank weights (LoRA) beside the frozen feed-forward and attention matrices."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import MethodType

import torch
from torch import Tensor, nn
from torch.nn import functional

# A layer adds (alpha / rank) x A B, so that one learning rate suits all ranks.
_ALPHA = 32


def low_rank_weights(encoder: nn.Module) -> list[nn.Parameter]:
    return [weight for name, weight in encoder.named_parameters() if ".lora_" in name]


def is_down_projection(name: str) -> bool:
    """Its fellow starts at zero."""
    return name.endswith(".lora_down")


@contextmanager
def low_rank(layers: Sequence[nn.Module], rank: int, seed: int) -> Iterator[None]:
    """They start as no change, and end merged into the matrices."""
    linears = [
        linear
        for layer in layers
        for name, linear in layer.named_modules()
        if type(linear) is nn.Linear and not name.endswith("linear_pos")
    ]
    generator = torch.Generator().manual_seed(seed)
    for linear in linears:
        bound, device = linear.in_features**-0.5, linear.weight.device
        down = torch.empty(rank, linear.in_features).uniform_(-bound, bound, generator=generator)
        linear.lora_down = nn.Parameter(down.to(device))
        linear.lora_up = nn.Parameter(torch.zeros(linear.out_features, rank, device=device))
        linear.forward = MethodType(_forward, linear)
    yield
    for linear in linears:
        change = linear.lora_up.detach() @ linear.lora_down.detach()
        linear.weight.detach().add_(change, alpha=_ALPHA / rank)
        del linear.lora_down, linear.lora_up, linear.forward


def _forward(linear: nn.Linear, x: Tensor) -> Tensor:
    if linear.weight.dtype == torch.bfloat16:
        x = x.bfloat16()  # once, where autocast would do it for each product
    narrow = functional.linear(x, linear.lora_down) * (_ALPHA / len(linear.lora_down))
    change = functional.linear(narrow, linear.lora_up)
    return functional.linear(x, linear.weight, linear.bias) + change
