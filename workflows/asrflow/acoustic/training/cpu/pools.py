"""Random tensors for the CPU, where drawing one costs more than the layer that uses it.

Each is a stretch of a long, fixed pool, from a place that torch's generator picks.
"""

from functools import cache

import torch

_SMALLEST_POOL = 1 << 20


def dropout_mask(like: torch.Tensor, probability: float) -> torch.Tensor:
    return _stretch(_masks(probability, _pool_size(like), like.dtype), like)


def noise(like: torch.Tensor) -> torch.Tensor:
    return _stretch(_noise(_pool_size(like)), like)


def free_pools() -> None:
    _masks.cache_clear()
    _noise.cache_clear()


@cache
def _masks(probability: float, size: int, dtype: torch.dtype) -> torch.Tensor:
    draws = torch.rand(size, generator=torch.Generator().manual_seed(size))
    return ((draws >= probability) / (1 - probability)).to(dtype)


@cache
def _noise(size: int) -> torch.Tensor:
    return torch.randn(size, generator=torch.Generator().manual_seed(size))


def _pool_size(like: torch.Tensor) -> int:
    return max(_SMALLEST_POOL, 2 << like.numel().bit_length())


def _stretch(pool: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    start = int(torch.randint(len(pool) - like.numel(), ()))
    return pool[start : start + like.numel()].view(like.shape)
