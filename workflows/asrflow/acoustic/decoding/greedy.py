"""Greedy CTC decoding."""

from typing import Any

import torch


def greedy_texts(model: Any, log_probs: torch.Tensor, lengths: torch.Tensor) -> list[str]:
    """The texts that NeMo's `transcribe` gives for log-probabilities of shape [B, T, V]."""
    blank = log_probs.shape[-1] - 1
    texts = []
    for path, length in zip(log_probs.argmax(-1).cpu(), lengths.tolist(), strict=True):
        ids = torch.unique_consecutive(path[:length])
        tokens = ids[ids != blank].tolist()
        texts.append(model.decoding.decode_tokens_to_str_with_strip_punctuation(tokens))
    return texts
