"""The one way in which a transform replaces what a layer computes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import MethodType
from typing import Any

from torch import nn

Forward = Callable[..., Any]
"""Takes the layer, and then the arguments of the layer's own `forward`."""


@contextmanager
def replaced_in_training(forwards: Mapping[nn.Module, Forward]) -> Iterator[None]:
    """A layer in evaluation mode still takes NeMo's path."""
    for layer, forward in forwards.items():
        # As a `partial`, it would have torch.compile make a graph for each layer.
        layer.forward = MethodType(_by_mode(forward), layer)
    try:
        yield
    finally:
        for layer in forwards:
            del layer.forward


def _by_mode(in_training: Forward) -> Forward:
    def forward(layer: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        chosen = in_training if layer.training else type(layer).forward
        return chosen(layer, *arguments, **keywords)

    return forward
