"""Faster forms of some of NeMo's layers while training on a CPU: `trainer.fast_cpu_layers`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from nemo.collections.asr.modules import ConformerEncoder
from nemo.collections.asr.parts.preprocessing.features import FilterbankFeatures
from nemo.collections.asr.parts.submodules.conformer_modules import ConformerConvolution
from nemo.collections.asr.parts.submodules.subsampling import MaskedConvSequential
from torch import nn

from asrflow.acoustic.layers.attention import local_attention
from asrflow.acoustic.layers.convolutions import (
    convolution,
    has_plain_convolution,
    has_plain_subsampling,
    subsampling,
)
from asrflow.acoustic.layers.features import LogMel
from asrflow.acoustic.training.transforms.forwards import Forward, replaced_in_training
from asrflow.base.memory import keep_freed_memory

_SMALLEST_POOL = 1 << 20


@contextmanager
def faster_on_cpu(model: nn.Module) -> Iterator[None]:
    forwards = {layer: faster for layer in model.modules() if (faster := _faster_forward(layer))}
    for layer, reach in _local_attention_layers(model):
        forwards[layer] = partial(_local_attention, reach)
    keep_freed_memory(1 << 30)
    try:
        with replaced_in_training(forwards):
            yield
    finally:
        _masks.cache_clear()
        _noise.cache_clear()
        # The earlier limit cannot be read. This is the most that glibc chooses by itself.
        keep_freed_memory(32 << 20)


def _faster_forward(layer: nn.Module) -> Forward | None:
    """None for the variants that a fine-tuned model may bring, such as causal subsampling."""
    if type(layer) is nn.Dropout:
        return _dropout
    if type(layer) is FilterbankFeatures and _has_plain_features(layer):
        return _log_mel_features
    if type(layer) is MaskedConvSequential and has_plain_subsampling(layer):
        return subsampling
    if type(layer) is ConformerConvolution and has_plain_convolution(layer):
        return convolution
    return None


def _local_attention_layers(model: nn.Module) -> Iterator[tuple[nn.Module, tuple[int, int]]]:
    """Each with the frames that it reaches to the left and to the right."""
    for encoder in model.modules():
        if (
            type(encoder) is ConformerEncoder
            and (encoder.self_attention_model, encoder.att_context_style) == ("rel_pos", "regular")
            and len(encoder.att_context_size_all) == 1
            and min(encoder.att_context_size) >= 0
        ):
            left, right = encoder.att_context_size
            yield from ((layer.self_attn, (left, right)) for layer in encoder.layers)


def _local_attention(reach: tuple[int, int], layer: Any, **inputs: torch.Tensor) -> torch.Tensor:
    is_padding = inputs["mask"].diagonal(dim1=1, dim2=2)
    return local_attention(layer, inputs["query"], is_padding, inputs["pos_emb"][0], reach)


def _dropout(layer: nn.Dropout, x: torch.Tensor) -> torch.Tensor:
    return x * _slice_of(_masks(layer.p, _pool_size(x), x.dtype), x) if layer.p else x


def _has_plain_features(layer: nn.Module) -> bool:
    return (
        layer.stft_pad_amount is None
        and layer.preemph is not None
        and not (layer.use_grads or layer.nb_augmentation_prob or layer.pad_to or layer.pad_value)
        and (layer.mag_power, layer.frame_splicing) == (2, 1)
        and layer.log
        and layer.log_zero_guard_type == "add"
        and layer.normalize in ("per_feature", "NA")
    )


@torch.no_grad()
def _log_mel_features(
    layer: nn.Module, audio: torch.Tensor, samples: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    if layer.dither:
        audio = torch.add(audio, _slice_of(_noise(_pool_size(audio)), audio), alpha=layer.dither)
    floor, normalises = layer.log_zero_guard_value_fn(audio), layer.normalize == "per_feature"
    settings = layer.n_fft, layer.hop_length, layer.preemph, floor, normalises
    logs, frames = LogMel(layer.window, layer.fb[0], *settings)(audio, samples)
    return logs.mT, frames


def _slice_of(pool: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Drawing a random tensor costs more than the layer that uses it, so only a place is drawn."""
    start = int(torch.randint(len(pool) - like.numel(), ()))
    return pool[start : start + like.numel()].view(like.shape)


def _pool_size(like: torch.Tensor) -> int:
    return max(_SMALLEST_POOL, 2 << like.numel().bit_length())


@cache
def _masks(probability: float, size: int, dtype: torch.dtype) -> torch.Tensor:
    draws = torch.rand(size, generator=torch.Generator().manual_seed(size))
    return ((draws >= probability) / (1 - probability)).to(dtype)


@cache
def _noise(size: int) -> torch.Tensor:
    return torch.randn(size, generator=torch.Generator().manual_seed(size))
