"""Matrix products in bf16, for inference."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

# That of Conformer-Large.
_LARGE_WIDTH = 512


def has_bf16(device: torch.device) -> bool:
    """Whether it has instructions for it. Emulated, bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Older releases of torch have no public name for it.
    return torch.cpu._is_avx512_bf16_supported()


def is_large(encoder: nn.Module | Mapping[str, Any]) -> bool:
    """Of an encoder, or its config."""
    fields = encoder if isinstance(encoder, Mapping) else vars(encoder)
    return fields.get("d_model", 0) >= _LARGE_WIDTH


def make_products_bf16(layers: nn.Module) -> None:
    """Before the weights are read. Sums, norms and attention's scores stay in fp32."""
    for parent in list(layers.modules()):
        for name, layer in list(parent.named_children()):
            is_pointwise = type(layer) is nn.Conv1d and name.startswith("pointwise")
            if is_pointwise or type(layer) is nn.Linear:
                setattr(parent, name, _Product(layer))


class _Product(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty_like(layer.weight, dtype=torch.bfloat16))
        self.bias = None if layer.bias is None else nn.Parameter(layer.bias.bfloat16())

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.dim() == 2:
            return nn.functional.linear(x.bfloat16(), self.weight, self.bias).float()
        # As a convolution it would take a slower kernel.
        x = nn.functional.linear(x.mT.bfloat16(), self.weight.squeeze(2), self.bias)
        return x.float().mT
