"""How the encoder's layers are run in training: compiled, and again for their gradient."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class LayerRunner:
    """Neither changes a result beyond rounding, so either may be switched during a run."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        self._layers = layers
        self._compiled: Callable[..., Any] | None = None
        self._is_in_place = False
        self.recomputes = False

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    def compile(self, backend: str | Callable[..., Any] = "inductor") -> None:
        """The layer is an argument of the graph, so one graph serves all layers and shapes."""
        self._compiled = torch.compile(type(self._layers[0]).forward, dynamic=True, backend=backend)
        self._take_over()

    def stop_compiling(self) -> None:
        self._compiled = None

    def recompute_activations(self) -> None:
        self.recomputes = True
        self._take_over()

    def close(self) -> None:
        for layer in self._layers if self._is_in_place else ():
            del layer.forward
        self._is_in_place = False

    def _take_over(self) -> None:
        for layer in self._layers:
            layer.forward = partial(self._forward, layer)
        self._is_in_place = True

    def _forward(self, layer: nn.Module, **inputs: Any) -> Any:
        if not layer.training:
            return type(layer).forward(layer, **inputs)
        forward = self._compiled or type(layer).forward
        if self._compiled and layer is self._layers[0]:
            # Its input alone is a view of another tensor, for which a second graph would be made.
            inputs["x"] = inputs["x"].clone()
        if self.recomputes:
            return checkpoint(forward, layer, use_reentrant=False, **inputs)
        return forward(layer, **inputs)
