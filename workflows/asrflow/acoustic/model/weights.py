"""The weights in `.nemo` files. Files are compared by them, as their bytes hold random names."""

import io
import pickle
from collections.abc import Iterator
from contextlib import suppress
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


def stored_weights(nemo_path: Path) -> Iterator[tuple[str, torch.Tensor]]:
    """One at a time in memory: each is overwritten by the next, so copy it.

    A mapped file would do too, until someone copied another model over it.
    """
    with open_nemo(nemo_path) as archive:
        start, places = archive.offset_of(WEIGHTS_FILE), {}
        # Older releases of torch do not say where a tensor lies.
        with suppress(AttributeError, pickle.UnpicklingError, EOFError, RuntimeError):
            if start is not None:
                stored = torch.load(archive.open(WEIGHTS_FILE), "meta", weights_only=True)
                places = {
                    n: start + w.untyped_storage()._checkpoint_offset for n, w in stored.items()
                }
    if not places:
        yield from weights_in(nemo_path).items()
        return
    sizes = {name: meta.untyped_storage().nbytes() for name, meta in stored.items()}
    space = torch.empty(max(sizes.values()), dtype=torch.uint8)
    with open(nemo_path, "rb") as file:
        for name, meta in stored.items():
            file.seek(places[name])
            file.readinto((content := space[: sizes[name]]).numpy())
            layout = meta.shape, meta.stride(), meta.storage_offset()
            yield name, content.view(meta.dtype).as_strided(*layout)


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
