"""The encoder's convolutions, with the channels last and a batch's rows laid end to end.

oneDNN compiles a kernel for each shape that it meets. Every batch has its own, and the churn of
those kernels fragments the heap until a fifth of a step goes to malloc. Laid end to end and rounded
up, all batches have one of a few lengths.
"""

import math

import torch
from torch import nn
from torch.nn import functional

_LENGTH_STEP = 32  # in the encoder's frames


def has_plain_subsampling(layers: nn.Sequential) -> bool:
    def is_plain(layer: nn.Module) -> bool:
        if type(layer) is not nn.Conv2d:
            return type(layer) is nn.ReLU
        return (layer.kernel_size[0], layer.padding[0], layer.stride[0]) in ((1, 0, 1), (3, 1, 2))

    return all(map(is_plain, layers))


def subsampling(
    layers: nn.Sequential, x: torch.Tensor, lengths: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Padding is cleared in place, where NeMo multiplies by a mask after every layer."""
    rows, frames, _ = x.shape
    strided = [layer for layer in layers if isinstance(layer, nn.Conv2d) and layer.stride[0] > 1]
    factor = 2 ** len(strided)
    frames_out = math.ceil(frames / factor)
    x = x * (torch.arange(frames) < lengths[:, None])[:, :, None]
    # The gradient of a full convolution takes twice as long for one long row as for many.
    is_joined = all(layer.groups == layer.in_channels for layer in strided)
    slot = (frames_out + 1) * factor
    if is_joined:
        x = _end_to_end(x, slot, _LENGTH_STEP * factor)[None]
    x = x.contiguous().unsqueeze(3).permute(0, 3, 1, 2)
    for layer in layers:
        if isinstance(layer, nn.ReLU):
            # Autograd need not know: the ReLU passes no gradient where its input is 0.
            with torch.no_grad():
                for row, length in enumerate(lengths.tolist()):
                    own = x[0, :, row * slot : (row + 1) * slot] if is_joined else x[row]
                    own[:, length:] = 0
        elif layer in strided:
            lengths, slot = (lengths + 1) // 2, slot // 2
        x = _in_float32(layer, x) if layer in strided and layer.groups > 1 else layer(x)
    if is_joined:
        x = _in_rows(x.permute(0, 2, 3, 1).squeeze(0), rows, slot, frames_out).permute(0, 3, 1, 2)
    return x, lengths


def _in_float32(layer: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """In bf16, the gradient of a strided depthwise convolution takes eight times as long."""
    with torch.autocast("cpu", enabled=False):
        return layer(x.float())


def has_plain_convolution(block: nn.Module) -> bool:
    return (
        block.norm_type in ("batch_norm", "layer_norm")
        and block.pointwise_activation == "glu_"
        and block.depthwise_conv._left_padding >= block.depthwise_conv._right_padding
    )


def convolution(
    block: nn.Module, x: torch.Tensor, pad_mask: torch.Tensor | None = None, cache: None = None
) -> torch.Tensor:
    """NeMo transposes here, and takes slow one-dimensional kernels."""
    first, depthwise, last = block.pointwise_conv1, block.depthwise_conv, block.pointwise_conv2
    x = functional.glu(functional.linear(x, first.weight.squeeze(2), first.bias))
    if pad_mask is not None:
        x = x * ~pad_mask[:, :, None]
    x = depthwise_convolution(x, depthwise.weight, depthwise.bias, depthwise._left_padding)
    x = block.activation(block.batch_norm(x.flatten(0, 1))).view(x.shape)
    return functional.linear(x, last.weight.squeeze(2), last.bias)


def depthwise_convolution(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, reach: int
) -> torch.Tensor:
    """Over [rows, frames, width], from `reach` frames to the left."""
    rows, frames, width = x.shape
    x = _end_to_end(x, frames + reach, _LENGTH_STEP)[None, :, None].permute(0, 3, 1, 2)
    x = functional.conv2d(x, weight.unsqueeze(3), bias, padding=(reach, 0), groups=width)
    return _in_rows(x.permute(0, 2, 3, 1).squeeze((0, 2)), rows, frames + reach, frames)


def _end_to_end(x: torch.Tensor, slot: int, step: int) -> torch.Tensor:
    """From [rows, frames, width] to a multiple of `step` frames, with a row every `slot`."""
    x = functional.pad(x, (0, 0, 0, slot - x.shape[1])).flatten(0, 1)
    return functional.pad(x, (0, 0, 0, -len(x) % step))


def _in_rows(x: torch.Tensor, rows: int, slot: int, frames: int) -> torch.Tensor:
    return x[: rows * slot].unflatten(0, (rows, slot))[:, :frames]
