"""Faster forms of some of NeMo's layers while training on a CPU: `trainer.fast_cpu_layers`.

They use the layers' own weights and are taken off afterwards, so the saved model is NeMo's.
Inference always takes NeMo's path.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from nemo.collections.asr.parts.preprocessing.features import FilterbankFeatures
from nemo.collections.asr.parts.submodules.conformer_modules import ConformerConvolution
from nemo.collections.asr.parts.submodules.subsampling import MaskedConvSequential
from torch import nn

from asrflow.acoustic.training.cpu.attention import local_attention, local_attention_layers
from asrflow.acoustic.training.cpu.convolutions import (
    convolution,
    has_plain_convolution,
    has_plain_subsampling,
    subsampling,
)
from asrflow.acoustic.training.cpu.features import has_plain_features, log_mel_features
from asrflow.acoustic.training.cpu.pools import dropout_mask, free_pools


def _dropout(layer: nn.Dropout, x: torch.Tensor) -> torch.Tensor:
    return x * dropout_mask(x, layer.p) if layer.p else x


def _faster_forward(layer: nn.Module) -> Callable[..., Any] | None:
    """None for the variants that a fine-tuned model may bring, such as causal subsampling."""
    if type(layer) is nn.Dropout:
        return _dropout
    if type(layer) is FilterbankFeatures:
        return log_mel_features if has_plain_features(layer) else None
    if type(layer) is MaskedConvSequential:
        return subsampling if has_plain_subsampling(layer) else None
    if type(layer) is ConformerConvolution:
        return convolution if has_plain_convolution(layer) else None
    return None


def _while_training(layer: nn.Module, faster: Callable[..., Any]) -> Callable[..., Any]:
    def forward(*arguments: Any, **keywords: Any) -> Any:
        return (faster if layer.training else type(layer).forward)(layer, *arguments, **keywords)

    return forward


def _keep_freed_memory(up_to_bytes: int) -> None:
    """glibc hands large blocks back to the system, and every step then faults them in again."""
    trim_threshold, mmap_threshold = -1, -3
    with suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(mmap_threshold, up_to_bytes)
        libc.mallopt(trim_threshold, up_to_bytes)


@contextmanager
def faster_on_cpu(model: nn.Module) -> Iterator[None]:
    replaced = {layer: faster for layer in model.modules() if (faster := _faster_forward(layer))}
    for layer, reach in local_attention_layers(model):
        replaced[layer] = partial(local_attention, reach)
    for layer, faster in replaced.items():
        layer.forward = _while_training(layer, faster)
    _keep_freed_memory(1 << 30)
    try:
        yield
    finally:
        for layer in replaced:
            del layer.forward
        free_pools()
        # The earlier limit cannot be read. This is the most that glibc chooses by itself.
        _keep_freed_memory(32 << 20)
