"""Local self-attention that scores only the frames in reach. NeMo scores all, and masks most."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from nemo.collections.asr.modules import ConformerEncoder
from torch import nn
from torch.nn import functional

_BLOCK_FRAMES = 16
_MASKED = -1e9


def local_attention_layers(model: nn.Module) -> Iterator[tuple[nn.Module, tuple[int, int]]]:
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


def local_attention(
    reach: tuple[int, int],
    layer: nn.Module,
    query: torch.Tensor,
    mask: torch.Tensor,
    pos_emb: torch.Tensor,
    **_same_as_query: Any,
) -> torch.Tensor:
    """Each block of frames attends to itself and to a margin on either side."""
    rows, frames, width = query.shape
    left, right = (min(side, frames - 1) for side in reach)
    heads, block = layer.h, _BLOCK_FRAMES
    span, offsets = left + block + right, left + 1 + right
    blocks = math.ceil(frames / block)

    def in_blocks(x: torch.Tensor, before: int, after: int) -> torch.Tensor:
        """[rows, blocks, heads, frames, width of a head]"""
        size = before + block + after
        places = (torch.arange(blocks) * block - before)[:, None] + torch.arange(size)
        x = x.index_select(1, places.clamp(0, frames - 1).flatten())
        return x.view(rows, blocks, size, heads, -1).transpose(2, 3)

    q = in_blocks(layer.linear_q(query), 0, 0)
    k = in_blocks(layer.linear_k(query), left, right)
    v = in_blocks(layer.linear_v(query), left, right)
    nearby = layer.linear_pos(pos_emb[0, frames - 1 - left : frames + right])
    by_offset = (q + layer.pos_bias_v[:, None]) @ nearby.view(offsets, heads, -1).permute(1, 2, 0)
    # Read with rows one shorter, each row moves one place to the right: offsets become places.
    by_place = functional.pad(by_offset, (0, block), value=_MASKED).flatten(-2)[..., :-block]
    scores = (q + layer.pos_bias_u[:, None]) @ k.mT + by_place.unflatten(-1, (block, span))

    is_padding = functional.pad(
        mask.diagonal(dim1=1, dim2=2), (left, blocks * block - frames + right), value=True
    )
    penalty = _MASKED * is_padding.unfold(1, span, block)[:, :, None, None]
    weights = torch.add(penalty, scores, alpha=1 / layer.s_d_k).softmax(-1)
    mixed = (layer.dropout(weights) @ v).transpose(2, 3).reshape(rows, -1, width)
    return layer.linear_out(mixed[:, :frames].contiguous())
