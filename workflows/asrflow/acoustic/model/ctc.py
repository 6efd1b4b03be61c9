"""What decoding and alignment need of a model, whichever library it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from asrflow.acoustic.heads.transducer import max_symbols
from asrflow.base.errors import UserError
from asrflow.io.lookaheads import Lookahead, choose_lookahead
from asrflow.io.rows import SAMPLE_RATE, Audio

# Normalising the features takes at least two of their frames.
_FEWEST_SAMPLES = 640


class Transducer(NamedTuple):
    decoder: Any
    joint: Any
    """Both are NeMo's, or have their methods."""
    durations: list[int]
    """Empty for an RNNT."""
    max_symbols: int
    """In one frame."""

    @classmethod
    def of(cls, decoder: Any, joint: Any, decoding: Mapping[str, Any]) -> Self:
        """`decoding` is that section of NeMo's config."""
        return cls(decoder, joint, list(decoding.get("durations") or ()), max_symbols(decoding))


class CtcModel(ABC):
    nemo: Any
    encoder: Any
    transducer: Transducer
    """Only a NeMo model has these, and `encoded`."""
    blank: int
    """The last id."""
    is_large = False
    precision = "float32"
    """Of its matrix products."""

    @property
    @abstractmethod
    def pieces(self) -> list[str]:
        """By id, without the blank."""

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @abstractmethod
    def log_probs(self, clips: Sequence[Audio]) -> list[Tensor]:
        """For each 16 kHz clip, [frames, pieces and blank], on the CPU and without padding."""

    def encoded(self, clips: Sequence[Audio]) -> list[Tensor]:
        """Likewise, the encoder's [frames, width]."""
        raise NotImplementedError

    def keep_layers(self, count: int) -> None:
        """From now on, `encoded` is the output of that layer."""
        del self.encoder.layers[count:]

    @abstractmethod
    def text(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def spell(self, word: str) -> list[int] | None:
        """The ids that stand for `word` in the output; None if the model cannot write the word."""

    @cached_property
    def lookaheads(self) -> list[Lookahead]:
        return []

    @property
    def lookahead(self) -> Lookahead | None:
        """The one in use, if the model is cache-aware."""
        return None

    def use_lookahead(self, ms: int | None) -> None:
        """From now on, for whole rows too. None is the model's default."""
        choose_lookahead([], ms)

    @cached_property
    def samples_per_frame(self) -> int:
        """Measured, since each kind of encoder states its subsampling in a way of its own."""
        samples = 2**8 * 160
        once, twice = (self._count_frames(np.zeros(n * samples, np.float32)) for n in (1, 2))
        return round(samples / (twice - once))

    def _count_frames(self, clip: Audio) -> int:
        return len(self.log_probs([clip])[0])

    @property
    def frame_seconds(self) -> float:
        return self.samples_per_frame / SAMPLE_RATE


def long_enough(clip: Audio) -> Audio:
    return np.pad(clip, (0, max(0, _FEWEST_SAMPLES - len(clip))))


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"decoding.device={name}, but torch sees {torch.cuda.device_count()} GPUs. "
            "Set decoding.device=cpu, or run `asrflow doctor`."
        )
    return device
