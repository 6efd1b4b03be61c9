"""What follows the encoder. Each head is one file, and nothing else asks which a model has.

Rows are checked before torch is loaded, so a head imports torch and NeMo inside its functions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from asrflow.acoustic.heads import ctc

if TYPE_CHECKING:
    from torch import Tensor

    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.model.transfer import ParentWeights


class Head(Protocol):
    """The functions of a head's file."""

    def frames_needed(self, ids: Sequence[int], /) -> int:
        """A row with these tokens is usable if the encoder gives it as many frames."""

    def build(self, network: dict[str, Any], tokenizer_folder: Path) -> AcousticModel:
        """With fresh weights, from NeMo's `preprocessor`, `spec_augment` and `encoder` sections."""

    def transfer(self, parent: ParentWeights, model: AcousticModel) -> str:
        """Take what fits from the parent's head, and say in a sentence what that was."""

    def loss(
        self, model: AcousticModel, encoded: Tensor, frames: Tensor, tokens: Tensor, lengths: Tensor
    ) -> Tensor:
        """Summed over the rows. `encoded` is [rows, width, frames]; `lengths` count the tokens."""


def head_of(network: Mapping[str, Any]) -> Head:
    """For these sections of a NeMo config. CTC's follow from the tokenizer, so it needs none."""
    return ctc
