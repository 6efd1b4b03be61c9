"""Comparing two `.nemo` files by their weights: their bytes hold random file names."""

import tarfile
from pathlib import Path
from typing import Any

import torch


def describe_weight_difference(first: Path, second: Path) -> str | None:
    """None where every tensor is the same to the bit."""
    old, new = _weights(first), _weights(second)
    shapes = [{name: tensor.shape for name, tensor in each.items()} for each in (old, new)]
    if shapes[0] != shapes[1]:
        return "the tensors have other names or shapes"
    gaps = [
        float((old[name].double() - new[name].double()).abs().max())
        for name in old
        if not torch.equal(old[name], new[name])
    ]
    if not gaps:
        return None
    return f"{len(gaps):,} of {len(old):,} tensors differ, by up to {max(gaps):.3g}"


def _weights(nemo_path: Path) -> dict[str, Any]:
    with tarfile.open(nemo_path) as archive:
        member = next(each for each in archive if each.name.endswith("model_weights.ckpt"))
        return torch.load(archive.extractfile(member), map_location="cpu", weights_only=True)
