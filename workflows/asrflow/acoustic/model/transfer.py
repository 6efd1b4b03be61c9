"""Starting from another model's weights, whatever its kind and its vocabulary."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from asrflow.acoustic.model.info import ModelInfo
from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.model.weights import weights_in
from asrflow.base.errors import UserError
from asrflow.tokenizer.loading import BERT_SPECIALS, CONTINUATION, WORD_START

_UNKNOWN = "<unk>"
# A new piece starts a little below its parts, so that it displaces none before it has learnt.
_NEW_PIECE_HANDICAP = 2.0


class ParentWeights:
    def __init__(self, nemo_path: Path) -> None:
        self.info = ModelInfo.of_file(nemo_path)
        self._path, self._weights = nemo_path, weights_in(nemo_path)

    def within(self, module: str) -> dict[str, Tensor]:
        prefix, weights = f"{module}.", self._weights.items()
        return {name.removeprefix(prefix): w for name, w in weights if name.startswith(prefix)}

    def load(self, module: nn.Module, weights: Mapping[str, Tensor], part: str) -> None:
        """`part` names the module to the user, if the weights do not fit it."""
        wanted = {name: list(weight.shape) for name, weight in module.state_dict().items()}
        found = {name: list(weight.shape) for name, weight in weights.items()}
        if misfits := [name for name in wanted | found if wanted.get(name) != found.get(name)]:
            first = misfits[0]
            raise UserError(
                f"{len(misfits):,} of the {part}'s weights in {self._path} do not fit its config. "
                f"First: {first} is {found.get(first, 'missing')} in the file, and should be "
                f"{wanted.get(first, 'absent')}. Save the model again with NeMo, without adapters, "
                "or name another."
            )
        # In place of a copy, which would hold a large parent in memory twice.
        for name, own in module.state_dict(keep_vars=True).items():
            own.data = weights[name].to(own).contiguous()


def transfer_encoder(parent: ParentWeights, model: AcousticModel, for_new_head: bool) -> None:
    """With the preprocessor. The head takes its own weights."""
    # The window and the filter bank. Early files also hold buffers that NeMo no longer has.
    own = model.nemo.preprocessor.state_dict()
    stored = {name: w for name, w in parent.within("preprocessor").items() if name in own}
    parent.load(model.nemo.preprocessor, own | stored, "preprocessor")
    old, new = parent.info.network["encoder"], model.nemo.cfg.encoder
    dropped = [f"layers.{index}." for index in range(new.n_layers, old["n_layers"])]
    # A self-supervised model that masks after its subsampling wraps that in a module of its own.
    found = {
        name.replace("pre_encode.pre_encode.", "pre_encode."): weight
        for name, weight in parent.within("encoder").items()
        if not name.startswith(("pre_encode.masking.", *dropped))
    }
    if new.get("causal_downsampling") and not old.get("causal_downsampling"):
        _add_lowest_bin(found, model.encoder.pre_encode)
    if new.get("conv_context_size") == "causal" and old.get("conv_context_size") != "causal":
        context = old.get("conv_context_size")
        for name in [name for name in found if name.endswith("depthwise_conv.weight")]:
            ahead = context[1] if context else found[name].shape[-1] // 2
            # The tap on the present frame comes last, and those on the future are dropped.
            found[name] = nn.functional.pad(found[name], (ahead, -ahead))
    parent.load(model.encoder, found, "encoder")
    if for_new_head:
        _to_unit_gain(model.layers[-1].norm_out)


@torch.no_grad()
def _to_unit_gain(norm: nn.LayerNorm) -> None:
    """A new head learns at one rate from any parent. Parakeet's gains run from 0.05 to 7."""
    gain = norm.weight.square().mean().sqrt()
    norm.weight.div_(gain)
    norm.bias.div_(gain)


def _add_lowest_bin(weights: dict[str, Tensor], subsampling: nn.Module) -> None:
    """Causal subsampling pads the frequencies too, which adds a bin below the parent's."""
    if (weight := weights.get(name := "pre_encode.out.weight")) is None:
        return
    by_channel = weight.unflatten(1, (subsampling.conv[0].out_channels, -1))
    extra = subsampling.out.in_features // by_channel.shape[1] - by_channel.shape[2]
    weights[name] = nn.functional.pad(by_channel, (extra, 0)).flatten(1)


def spellings(pieces: Sequence[str], is_wordpiece: bool) -> list[str]:
    """The pieces in SentencePiece's spelling, so that any two kinds can be matched."""
    if not is_wordpiece:
        return [piece.replace(" ", WORD_START) for piece in pieces]
    return [
        _UNKNOWN if piece == "[UNK]"
        else piece if piece in BERT_SPECIALS
        else piece.removeprefix(CONTINUATION) if piece.startswith(CONTINUATION)
        else WORD_START + piece
        for piece in pieces
    ]  # fmt: skip


def _parts(piece: str, known: dict[str, int]) -> list[int]:
    """The known pieces that spell `piece`, longest first.

    A letter that they lack counts as that without its case and accent, or else is passed over.
    """
    parts = []
    while piece:
        size = next((n for n in range(len(piece), 0, -1) if piece[:n] in known), 0)
        if size:
            parts.append(known[piece[:size]])
        elif (plain := unicodedata.normalize("NFD", piece[0].casefold())[0]) in known:
            parts.append(known[plain])
        piece = piece[size or 1 :]
    return parts


class PieceRows:
    """Carries weights that have a row for each piece from the parent's vocabulary to a model's."""

    def __init__(self, parent: ModelInfo, model: AcousticModel) -> None:
        old = spellings(parent.pieces, parent.tokenizer_type == "wpe")
        known, new = {p: n for n, p in enumerate(old)}, spellings(model.pieces, model.is_wordpiece)
        # What shares no character with the old vocabulary starts as an average piece.
        self._parts = [_parts(piece, known) or list(known.values()) for piece in new]
        self._is_new, self._old_size = torch.tensor([p not in known for p in new]), len(old)

    def of(self, old: Tensor) -> Tensor:
        """The rows after the pieces', of the blank and of a TDT's durations, stay at the end."""
        if len(old) <= self._old_size:
            return old  # it does not fit its config, which loading reports
        rows = torch.stack([old[parts].mean(0) for parts in self._parts])
        if old.dim() == 1:
            rows = rows - self._is_new * _NEW_PIECE_HANDICAP
        return torch.cat([rows, old[self._old_size :]])

    def describe(self) -> str:
        size, new = len(self._parts), int(self._is_new.sum())
        others = ", and the others start from the pieces that spelled them" * bool(new)
        kept = f"{size - new:,} of {size:,} pieces keep their weights"
        return f"Starting from the given model: {kept}{others}."
