"""What follows the encoder. Each head is one file, and nothing else asks which a model has.

Rows are checked before torch is loaded, so a head imports torch and NeMo inside its functions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from asrflow.acoustic.heads import ctc, transducer
from asrflow.base.settings import Choice

if TYPE_CHECKING:
    from torch import Tensor

    from asrflow.acoustic.decoding.recogniser import Options, Recogniser
    from asrflow.acoustic.model.info import ModelInfo
    from asrflow.acoustic.model.model import AcousticModel
    from asrflow.acoustic.model.transfer import ParentWeights


class Head(Protocol):
    """The functions of a head's file."""

    TAKES_INTERCTC: bool

    def frames_needed(self, ids: Sequence[int], /) -> int:
        """A row with these tokens is usable if the encoder gives it as many frames."""

    def is_in(self, parent: ModelInfo) -> bool:
        """Whether it can start from weights of the parent's."""

    def sections(self, encoder: Mapping[str, Any], parent: ModelInfo | None) -> dict[str, Any]:
        """Those of its NeMo config that do not follow from the tokenizer."""

    def build(self, network: dict[str, Any], tokenizer_folder: Path) -> AcousticModel:
        """With fresh weights, from the sections of NeMo's config."""

    def transfer(self, parent: ParentWeights, model: AcousticModel) -> str:
        """Take what fits from a head that `is_in` the parent, and say what that was."""

    def loss(
        self, model: AcousticModel, encoded: Tensor, frames: Tensor, tokens: Tensor, lengths: Tensor
    ) -> Tensor:
        """Summed over the rows. `encoded` is [rows, width, frames]; `lengths` count the tokens."""

    def recogniser(self, model: AcousticModel, options: Options) -> Recogniser:
        """For a model that is in training."""


HEADS: dict[str, Head] = {"ctc": ctc, "transducer": transducer}


def head_of(network: Mapping[str, Any]) -> Head:
    """For these sections of a NeMo config."""
    return transducer if "joint" in network else ctc


def has_new_head(network: Mapping[str, Any], parent: ModelInfo) -> bool:
    """The parent's own head could not read a lower layer."""
    is_cut = network["encoder"]["n_layers"] < parent.network["encoder"]["n_layers"]
    return is_cut or not head_of(network).is_in(parent)


def choose_head(asked: str, parent: ModelInfo | None, keeps_pieces: bool) -> Choice:
    """`keeps_pieces` is whether the tokenizer is the parent's, extended or not."""
    key = "model.head"
    if asked != "auto":
        return Choice(key, asked, "as asked")
    if not parent or ctc.is_in(parent) or not transducer.is_in(parent):
        return Choice(key, "ctc", "every search, stream and export takes it")
    if keeps_pieces:
        return Choice(key, "transducer", "the parent's own, with what it knows of the language")
    return Choice(key, "ctc", "the parent's transducer is for another vocabulary")
