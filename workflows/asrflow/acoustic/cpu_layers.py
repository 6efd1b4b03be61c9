"""Faster ways to compute some of NeMo's layers while training on a CPU.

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
from torch.nn import functional

from asrflow.acoustic import cpu_random
from asrflow.acoustic.cpu_attention import local_attention, local_attention_layers
from asrflow.acoustic.cpu_features import features, has_plain_features


def _dropout(layer: nn.Dropout, x: torch.Tensor) -> torch.Tensor:
    return x * cpu_random.dropout_mask(x, layer.p) if layer.p else x


def _subsampling(
    layers: MaskedConvSequential, x: torch.Tensor, lengths: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Channels last, and with padding cleared in place instead of by a mask after every layer."""
    valid = torch.arange(x.shape[1]) < lengths[:, None]
    x = (x * valid[:, :, None]).contiguous().unsqueeze(3).permute(0, 3, 1, 2)
    for layer in layers:
        if isinstance(layer, nn.ReLU):
            # Autograd need not know: the ReLU passes no gradient where its input is 0.
            with torch.no_grad():
                for row, length in enumerate(lengths.tolist()):
                    x[row, :, length:] = 0
        elif layer.stride[0] > 1:
            reach = 2 * layer.padding[0] - layer.kernel_size[0]
            lengths = (lengths + reach) // layer.stride[0] + 1
        x = layer(x)
    return x, lengths


def _convolution(
    block: ConformerConvolution, x: torch.Tensor, pad_mask: Any = None, cache: None = None
) -> torch.Tensor:
    """Channels last throughout, where NeMo transposes and takes slow one-dimensional kernels."""
    first, depthwise, last = block.pointwise_conv1, block.depthwise_conv, block.pointwise_conv2
    x = functional.glu(functional.linear(x, first.weight.squeeze(2), first.bias))
    if pad_mask is not None:
        x = x * ~pad_mask[:, :, None]
    x = functional.conv2d(
        x.unsqueeze(2).permute(0, 3, 1, 2),
        depthwise.weight.unsqueeze(3),
        depthwise.bias,
        padding=(depthwise.kernel_size[0] // 2, 0),
        groups=depthwise.groups,
    )
    x = x.squeeze(3).transpose(1, 2)
    x = block.activation(block.batch_norm(x.flatten(0, 1))).view(x.shape)
    return functional.linear(x, last.weight.squeeze(2), last.bias)


def _faster_forward(layer: nn.Module) -> Callable[..., Any] | None:
    """None for the variants that a fine-tuned model may bring, such as causal convolutions."""
    if type(layer) is nn.Dropout:
        return _dropout
    if type(layer) is FilterbankFeatures:
        return features if has_plain_features(layer) else None
    if type(layer) is MaskedConvSequential:
        is_plain = all(type(part) in (nn.Conv2d, nn.ReLU) for part in layer)
        return _subsampling if is_plain else None
    if type(layer) is ConformerConvolution:
        is_plain = (
            layer.norm_type in ("batch_norm", "layer_norm")
            and layer.pointwise_activation == "glu_"
            and layer.depthwise_conv._left_padding == layer.depthwise_conv._right_padding
        )
        return _convolution if is_plain else None
    return None


def _while_training(layer: nn.Module, faster: Callable[..., Any]) -> Callable[..., Any]:
    def forward(*arguments: Any, **keywords: Any) -> Any:
        return (faster if layer.training else type(layer).forward)(layer, *arguments, **keywords)

    return forward


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and every step then faults them in again."""
    trim_threshold, mmap_threshold, one_gigabyte = -1, -3, 1 << 30
    with suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(mmap_threshold, one_gigabyte)
        libc.mallopt(trim_threshold, one_gigabyte)


@contextmanager
def faster_on_cpu(model: nn.Module) -> Iterator[None]:
    replaced = {layer: faster for layer in model.modules() if (faster := _faster_forward(layer))}
    for layer, reach in local_attention_layers(model):
        replaced[layer] = partial(local_attention, reach)
    for layer, faster in replaced.items():
        layer.forward = _while_training(layer, faster)
    _keep_freed_memory()
    try:
        yield
    finally:
        for layer in replaced:
            del layer.forward
        cpu_random.free_pools()
