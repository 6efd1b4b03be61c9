"""Whether a NeMo model is cache-aware, and the lookaheads that it was trained for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asrflow.base.errors import UserError
from asrflow.io.rows import SAMPLE_RATE

# For each setting: NeMo's default, and the values under which no frame sees past its chunk.
_CAUSAL: dict[str, dict[str, tuple[Any, tuple[Any, ...]]]] = {
    "preprocessor": {
        "normalize": ("per_feature", (None, False, "NA", "None")),
        "sample_rate": (SAMPLE_RATE, (SAMPLE_RATE,)),
        "exact_pad": (False, (False,)),
        "frame_splicing": (1, (1,)),
    },
    "encoder": {
        "att_context_style": ("regular", ("chunked_limited",)),
        "self_attention_model": ("rel_pos", ("rel_pos",)),
        "subsampling": ("striding", ("striding", "dw_striding")),
        "causal_downsampling": (False, (True,)),
        "conv_norm_type": ("batch_norm", ("batch_norm", "layer_norm")),
        "reduction": (None, (None,)),
    },
}


@dataclass(frozen=True)
class Lookahead:
    """One entry of NeMo's `att_context_size`, in encoder frames."""

    left: int
    right: int
    frame_ms: int

    @property
    def ms(self) -> int:
        return self.right * self.frame_ms

    @property
    def chunk_frames(self) -> int:
        return self.right + 1

    @property
    def chunk_ms(self) -> int:
        """Also the latency: the longest that a sound waits for the rest of its chunk."""
        return self.chunk_frames * self.frame_ms


def lookaheads_of(config: Mapping[str, Any]) -> list[Lookahead]:
    """From NeMo's config of a model, its default first. Empty unless the model is cache-aware."""
    for section, settings in _CAUSAL.items():
        given = config.get(section) or {}
        if any(given.get(name, usual) not in causal for name, (usual, causal) in settings.items()):
            return []
    encoder = config["encoder"]
    convolution = encoder.get("conv_context_size")
    if not convolution or (convolution != "causal" and convolution[1]):
        return []
    sizes = encoder.get("att_context_size") or [-1, -1]
    hop = config["preprocessor"].get("window_stride", 0.01)
    frame_ms = round(1000 * hop * encoder.get("subsampling_factor", 4))
    found: dict[int, Lookahead] = {}
    for left, right in [sizes] if isinstance(sizes[0], int) else sizes:
        if left > 0 and right >= 0:
            found.setdefault(right, Lookahead(left, right, frame_ms))
        elif not found:
            return []
    return list(found.values())


def choose_lookahead(lookaheads: Sequence[Lookahead], ms: int | None) -> Lookahead | None:
    """What `decoding.lookahead_ms` asks for. None for a model that is not cache-aware."""
    if ms is None:
        return lookaheads[0] if lookaheads else None
    if not lookaheads:
        raise UserError(
            f"decoding.lookahead_ms={ms} needs a cache-aware model, and this is none. Leave the "
            "setting out, or train with experiment=streaming."
        )
    by_ms = {each.ms: each for each in lookaheads}
    if ms not in by_ms:
        raise UserError(
            f"decoding.lookahead_ms={ms} is no lookahead that the model was trained for. "
            f"Choose from: {', '.join(map(str, sorted(by_ms)))}."
        )
    return by_ms[ms]
