"""The weights in `.nemo` files. Files are compared by them, as their bytes hold random names."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from asrflow.io.nemo_file import WEIGHTS_FILE, open_nemo, unreadable


def describe_weight_difference(first: Path, second: Path) -> str | None:
    """None where every tensor is the same to the bit."""
    old, new = weights_in(first), weights_in(second)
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


def weights_in(nemo_path: Path) -> dict[str, Any]:
    with open_nemo(nemo_path) as archive:
        content = archive.open(WEIGHTS_FILE)
        try:
            return torch.load(content, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, EOFError, RuntimeError) as error:
            raise unreadable(nemo_path, f"its {WEIGHTS_FILE} is not plain weights") from error


def one_side_of(hybrid: Path, head: str) -> bytes:
    """The weights file of the plain model that has this hybrid's encoder and one of its heads."""
    modules = ("ctc_decoder.",) if head == "ctc" else ("decoder.", "joint.")
    weights = {
        name.removeprefix("ctc_"): weight
        for name, weight in weights_in(hybrid).items()
        if name.startswith(("preprocessor.", "encoder.", *modules))
    }
    torch.save(weights, content := io.BytesIO())
    return content.getvalue()
