"""Low-rank weights (LoRA) beside the frozen matrices of the encoder's layers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import MethodType

import torch
from torch import Tensor, nn
from torch.nn import functional

# A layer adds (alpha / rank) x A B, so that one learning rate suits all ranks.
_ALPHA = 32
_SMALL = re.compile("norm|depthwise|pos_bias")


def low_rank_weights(encoder: nn.Module) -> list[nn.Parameter]:
    return [weight for name, weight in encoder.named_parameters() if ".lora_" in name]


def small_weights(encoder: nn.Module) -> list[nn.Parameter]:
    """The norms and depthwise filters of layers with low-rank weights, which train beside them."""
    return [
        weight
        for layer in getattr(encoder, "layers", ())
        if low_rank_weights(layer)
        for name, weight in layer.named_parameters()
        if _SMALL.search(name)
    ]


def is_down_projection(name: str) -> bool:
    """Its fellow starts at zero."""
    return name.endswith(".lora_down")


def is_matrix(name: str, layer: nn.Module) -> bool:
    """A linear layer or a pointwise convolution. Positions are too few to fill a matrix's rank."""
    if isinstance(layer, nn.Conv1d):
        return layer.kernel_size == (1,) and layer.groups == 1
    return isinstance(layer, nn.Linear) and not name.endswith("linear_pos")


@contextmanager
def low_rank(layers: Sequence[nn.Module], rank: int, seed: int) -> Iterator[None]:
    """They start as no change, and end merged into the matrices."""
    parts = [
        part for each in layers for name, part in each.named_modules() if is_matrix(name, part)
    ]
    generator = torch.Generator().manual_seed(seed)
    for part in parts:
        (outputs, inputs), device = part.weight.shape[:2], part.weight.device
        bound = inputs**-0.5
        down = torch.empty(rank, inputs).uniform_(-bound, bound, generator=generator)
        part.lora_down = nn.Parameter(down.to(device))
        part.lora_up = nn.Parameter(torch.zeros(outputs, rank, device=device))
        part.forward = MethodType(_linear if isinstance(part, nn.Linear) else _pointwise, part)
    yield
    for part in parts:
        change = part.lora_up.detach() @ part.lora_down.detach()
        part.weight.detach().add_(change.view_as(part.weight), alpha=_ALPHA / rank)
        del part.lora_down, part.lora_up, part.forward


def _linear(part: nn.Module, x: Tensor) -> Tensor:
    rows = x.flatten(0, -2)
    if part.weight.dtype == torch.bfloat16:
        rows = rows.bfloat16()  # once, where autocast would do it for each product
    y = functional.linear(rows, part.weight.flatten(1), part.bias)
    narrow, scale = functional.linear(rows, part.lora_down), _ALPHA / len(part.lora_down)
    return y.addmm_(narrow, part.lora_up.to(y.dtype).T, alpha=scale).unflatten(0, x.shape[:-1])


def _pointwise(part: nn.Module, x: Tensor) -> Tensor:
    return _linear(part, x.mT).mT
