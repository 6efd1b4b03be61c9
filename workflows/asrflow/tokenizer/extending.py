"""Adding characters to a finished tokenizer, whose pieces all keep their ids."""

from collections.abc import Iterable, Mapping, Sequence

from asrflow.tokenizer.loading import (
    CONTINUATION,
    SPE_MODEL_FILE,
    VOCAB_FILE,
    Tokenizer,
    parse_model,
)


def missing_characters(tokenizer: Tokenizer, alphabet: Iterable[str]) -> list[str]:
    """Those that it has no piece for, or that its own normalisation turns into others."""
    return [
        character
        for character in alphabet
        # Doubled, since WordPiece has one piece for the start of a word and one for within.
        if tokenizer.unknown_characters(character * 2)
        or tokenizer.decode(tokenizer.encode(character)) != character
    ]


def extended(files: Mapping[str, bytes], characters: Sequence[str]) -> dict[str, bytes]:
    """A tokenizer's files, with a piece at the end for each character that has none."""
    if SPE_MODEL_FILE not in files:
        pieces = files[VOCAB_FILE].decode().removesuffix("\n").split("\n")
        pieces += [form for c in characters for form in (c, CONTINUATION + c) if form not in pieces]
        return {VOCAB_FILE: "".join(f"{piece}\n" for piece in pieces).encode()}
    model = parse_model(files[SPE_MODEL_FILE])
    known, lowest = {entry.piece for entry in model.pieces}, min(e.score for e in model.pieces)
    for character in characters:
        if character not in known:
            model.pieces.add(piece=character, score=lowest - 1)
    model.trainer_spec.vocab_size = len(model.pieces)
    # NeMo's tokenizers fold case and compatibility forms. Our text is normalised before.
    model.normalizer_spec.name, model.normalizer_spec.precompiled_charsmap = "identity", b""
    return {SPE_MODEL_FILE: model.SerializeToString()}
