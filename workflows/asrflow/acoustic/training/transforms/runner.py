"""How the encoder's layers are run in training: compiled, and again for their gradient."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._functorch import config as autograd_config
from torch.utils.checkpoint import checkpoint

from asrflow.acoustic.training.transforms.forwards import Forward, replaced_in_training


class LayerRunner:
    """Neither changes a result beyond rounding, so either may be switched during a run."""

    def __init__(self, layers: Sequence[nn.Module], recompute: bool | Literal["auto"]) -> None:
        self._layers, self._may_recompute = layers, recompute == "auto"
        self.recomputes = recompute is True
        self.compiled: Forward | None = None

    @property
    def graphs(self) -> int:
        """Inductor makes one for each length, and runs all lengths after the eighth uncompiled."""
        return counters["stats"]["unique_graphs"] - self._graphs_before if self.compiled else 0

    def in_place(self) -> AbstractContextManager[None]:
        return replaced_in_training(dict.fromkeys(self._layers, self._forward))

    def compile(self, backend: str | Callable[..., Any] = "inductor") -> None:
        """The layer is an argument of the graph, so that one graph serves all layers."""
        self._graphs_before = counters["stats"]["unique_graphs"]
        # Otherwise what the forward pass keeps out of fp16 would get its gradient in fp16.
        if hasattr(autograd_config, "backward_pass_autocast"):
            autograd_config.backward_pass_autocast = "off"
        self.compiled = torch.compile(type(self._layers[0]).forward, dynamic=True, backend=backend)

    def start_recomputing(self) -> bool:
        """False if it has started already, or if the settings forbid it."""
        if self.recomputes or not self._may_recompute:
            return False
        self.recomputes = True
        return True

    def _forward(self, layer: nn.Module, **inputs: Any) -> Any:
        forward = self.compiled or type(layer).forward
        if self.compiled and layer is self._layers[0]:
            # Its input alone is a view of another tensor, for which a second graph would be made.
            inputs["x"] = inputs["x"].clone()
        if self.recomputes:
            return checkpoint(forward, layer, use_reentrant=False, **inputs)
        return forward(layer, **inputs)
