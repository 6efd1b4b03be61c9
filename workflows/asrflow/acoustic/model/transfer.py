"""Starting from another model's weights, whatever its vocabulary."""

from collections.abc import Sequence

import torch

from asrflow.acoustic.model.model import AcousticModel
from asrflow.tokenizer.loading import BERT_SPECIALS, CONTINUATION, WORD_START

_UNKNOWN = "<unk>"
# A new piece starts a little below its parts, so that it displaces none before it has learnt.
_NEW_PIECE_HANDICAP = 2.0


def _spellings(model: AcousticModel) -> list[str]:
    """The model's pieces in SentencePiece's spelling, so that any two kinds can be matched."""
    if not model.is_wordpiece:
        return [piece.replace(" ", WORD_START) for piece in model.pieces]
    return [
        _UNKNOWN if piece == "[UNK]"
        else piece if piece in BERT_SPECIALS
        else piece.removeprefix(CONTINUATION) if piece.startswith(CONTINUATION)
        else WORD_START + piece
        for piece in model.pieces
    ]  # fmt: skip


def _parts(piece: str, known: dict[str, int]) -> list[int]:
    """The known pieces that spell `piece`, longest first; characters they lack are passed over."""
    parts = []
    while piece:
        size = next((n for n in range(len(piece), 0, -1) if piece[:n] in known), 0)
        if size:
            parts.append(known[piece[:size]])
        piece = piece[size or 1 :]
    return parts


@torch.no_grad()
def transfer_output_rows(
    old: torch.nn.Conv1d, old_pieces: Sequence[str], new: torch.nn.Conv1d, new_pieces: Sequence[str]
) -> int:
    """Fill the output layer `new` from `old`, and count the pieces that both have."""
    known = {piece: row for row, piece in enumerate(old_pieces)}
    new.weight[-1], new.bias[-1] = old.weight[-1], old.bias[-1]
    for row, piece in enumerate(new_pieces):
        # What shares no character with the old vocabulary starts as an average piece.
        parts = _parts(piece, known) or list(known.values())
        new.weight[row] = old.weight[parts].mean(0)
        new.bias[row] = old.bias[parts].mean() - (piece not in known) * _NEW_PIECE_HANDICAP
    return sum(piece in known for piece in new_pieces)


def initialise_from(parent: AcousticModel, model: AcousticModel) -> str:
    """Give `model` the parent's weights, and say what became of the vocabulary."""
    model.nemo.preprocessor.load_state_dict(parent.nemo.preprocessor.state_dict())
    model.encoder.load_state_dict(parent.encoder.state_dict())
    old, new = parent.ctc_head.decoder_layers[0], model.ctc_head.decoder_layers[0]
    pieces = _spellings(model)
    kept = transfer_output_rows(old, _spellings(parent), new, pieces)
    return (
        f"Starting from the given model: {kept:,} of {len(pieces):,} pieces keep their weights"
        + (
            ", and the others start from the pieces that spelled them."
            if kept < len(pieces)
            else "."
        )
    )
