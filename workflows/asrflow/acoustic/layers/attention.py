"""Self-attention with relative positions, over all frames or over those in reach."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_BLOCK_FRAMES = 16
_MASKED = -1e9


class Attention(NamedTuple):
    """The parts of NeMo's `RelPositionMultiHeadAttention`, which can stand in its place."""

    linear_q: Callable[[Tensor], Tensor]
    linear_k: Callable[[Tensor], Tensor]
    linear_v: Callable[[Tensor], Tensor]
    linear_pos: Callable[[Tensor], Tensor]
    linear_out: Callable[[Tensor], Tensor]
    pos_bias_u: Tensor
    pos_bias_v: Tensor
    """[heads, width of a head]"""
    dropout: Callable[[Tensor], Tensor] = lambda weights: weights


def full_attention(
    layer: Attention, query: Tensor, is_padding: Tensor, positions: Tensor
) -> Tensor:
    """For inference. `positions` has a row for each offset, from the furthest to the left."""
    frames, shape = query.shape[1], layer.pos_bias_u.shape
    q, k, v = (each(query).unflatten(2, shape).transpose(1, 2) for each in layer[:3])
    offsets = layer.linear_pos(positions).unflatten(1, shape).permute(1, 2, 0) / math.sqrt(shape[1])
    mixed = torch.zeros_like(query)
    # Row by row, the scores fit a cache and there is no padding to mask.
    for row, n in enumerate((~is_padding).sum(1).tolist()):
        own = q[row, :, :n]
        by_offset = (own + layer.pos_bias_v[:, None]) @ offsets[..., frames - n : frames + n - 1]
        by_place = by_offset.as_strided((shape[0], n, n), (n * (2 * n - 1), 2 * n - 2, 1), n - 1)
        inputs = own + layer.pos_bias_u[:, None], k[row, :, :n], v[row, :, :n], by_place
        [heads] = functional.scaled_dot_product_attention(*(each[None] for each in inputs))
        mixed[row, :n] = heads.transpose(0, 1).flatten(1)
    return layer.linear_out(mixed)


def local_attention(
    layer: Attention, query: Tensor, is_padding: Tensor, positions: Tensor, reach: tuple[int, int]
) -> Tensor:
    """Each block of frames attends to itself and a margin. NeMo scores all, and masks most."""
    rows, frames, width = query.shape
    left, right = (min(side, frames - 1) for side in reach)
    (heads, head_width), block = layer.pos_bias_u.shape, _BLOCK_FRAMES
    span, offsets = left + block + right, left + 1 + right
    blocks = math.ceil(frames / block)

    def in_blocks(x: Tensor, before: int, after: int) -> Tensor:
        """[rows, blocks, heads, frames, width of a head]"""
        size = before + block + after
        places = (torch.arange(blocks) * block - before)[:, None] + torch.arange(size)
        x = x.index_select(1, places.clamp(0, frames - 1).flatten())
        return x.view(rows, blocks, size, heads, -1).transpose(2, 3)

    q = in_blocks(layer.linear_q(query), 0, 0)
    k = in_blocks(layer.linear_k(query), left, right)
    v = in_blocks(layer.linear_v(query), left, right)
    nearby = layer.linear_pos(positions[frames - 1 - left : frames + right])
    by_offset = (q + layer.pos_bias_v[:, None]) @ nearby.view(offsets, heads, -1).permute(1, 2, 0)
    # Read with rows one shorter, each row moves one place to the right: offsets become places.
    by_place = functional.pad(by_offset, (0, block), value=_MASKED).flatten(-2)[..., :-block]
    scores = (q + layer.pos_bias_u[:, None]) @ k.mT + by_place.unflatten(-1, (block, span))

    is_padding = functional.pad(is_padding, (left, blocks * block - frames + right), value=True)
    penalty = _MASKED * is_padding.unfold(1, span, block)[:, :, None, None]
    weights = torch.add(penalty, scores, alpha=1 / math.sqrt(head_width)).softmax(-1)
    mixed = (layer.dropout(weights).to(v.dtype) @ v).transpose(2, 3).reshape(rows, -1, width)
    return layer.linear_out(mixed[:, :frames].contiguous())
