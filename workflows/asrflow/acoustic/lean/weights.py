"""A file's weights by NeMo's names, with the matrices in the form that multiplies fastest."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from asrflow.acoustic.model.weights import stored_weights

_MATRIX = re.compile(r"encoder\.layers\..*\.(linear|pointwise_conv)\w+\.weight")
_USUAL_FRAMES = 1000


class Weights:
    """Each is taken once, so that those that are left show a network to be of another kind."""

    def __init__(self, nemo_path: Path, dtype: torch.dtype) -> None:
        self.dtype, self.left = dtype, dict[str, Tensor]()
        for name, weight in stored_weights(nemo_path):
            if _MATRIX.fullmatch(name):
                self.left[name] = _packed(weight.flatten(1).to(dtype))
            elif weight.is_floating_point():
                self.left[name] = weight.to(torch.float32, copy=True)

    def take(self, name: str) -> Tensor:
        return self.left.pop(name)

    def pair(self, layer: str) -> tuple[Tensor, Any]:
        """Its weight, and its bias or None."""
        return self.take(f"{layer}.weight"), self.left.pop(f"{layer}.bias", None)

    def within(self, module: str) -> dict[str, Tensor]:
        names = [name for name in self.left if name.startswith(f"{module}.")]
        return {name.removeprefix(f"{module}."): self.take(name) for name in names}

    def linear(self, layer: str) -> partial[Tensor]:
        """In float32."""
        weight, bias = self.pair(layer)
        return partial(functional.linear, weight=weight.flatten(1), bias=bias)

    def product(self, layer: str, activation: str = "none") -> partial[Tensor]:
        """One of the matrices of the encoder's layers."""
        weight, bias = self.pair(layer)
        return partial(_product, weight, None if bias is None else bias.to(self.dtype), activation)

    def norm(self, layer: str) -> partial[Tensor]:
        weight, bias = self.pair(layer)
        return partial(functional.layer_norm, normalized_shape=bias.shape, weight=weight, bias=bias)


def _packed(weight: Tensor) -> Tensor:
    """Otherwise oneDNN would lay it out anew for each product."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_FRAMES)


def _product(weight: Tensor, bias: Tensor | None, activation: str, x: Tensor) -> Tensor:
    """As torch.compile calls oneDNN. In float32 `linear` takes MKL, at half the speed on AMD."""
    return torch.ops.mkldnn._linear_pointwise(x.to(weight.dtype), weight, bias, activation, [], "")
