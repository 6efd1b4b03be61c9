"""The `tokenizer` section of the config."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from asrflow.base.settings import (
    Auto,
    Count,
    Number,
    OneOrMany,
    PositiveInt,
    Settings,
    Unkeyed,
    UserPath,
    absolute,
)

Kind = Literal["bpe", "unigram", "char", "word", "wpe"]

# The options that only SentencePiece has, each at the value that asks for nothing.
SENTENCEPIECE_ONLY: dict[str, Any] = {
    "train_extremely_large_corpus": False,
    "max_sentencepiece_length": None,
    "bos": False,
    "eos": False,
    "pad": False,
    "user_defined_symbols": [],
    "control_symbols": [],
    "byte_fallback": False,
    "split_digits": False,
    "split_by_unicode_script": True,
    "remove_extra_whitespaces": False,
}


def _one_word(symbol: str) -> str:
    if symbol.split() != [symbol]:
        raise ValueError("should be a symbol with no white space in it")
    return symbol


# NeMo's script spells "no limit" as -1.
Limit = Annotated[PositiveInt | None, BeforeValidator(lambda value: None if value == -1 else value)]
Symbol = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_one_word)]
Symbols = Annotated[list[Symbol], OneOrMany]
# What is no path here may be a name or a key, and so stays as it was typed.
PathOrRef = Annotated[
    Path,
    BeforeValidator(str),
    AfterValidator(lambda path: absolute(path) if absolute(path).exists() else path),
]


class TokenizerSettings(Settings):
    SECTION = "tokenizer"
    kind: Kind
    dir: Annotated[PathOrRef | None, Unkeyed()]
    # What it comes to is in the key as the tokenizer's own content.
    from_parent: Annotated[Literal["auto", "keep", "extend", "replace"], Unkeyed()]
    data_file: Annotated[list[UserPath], OneOrMany, Unkeyed()]
    vocab_size: Annotated[PositiveInt, Field(lt=2**31)] | Auto
    lower_case: StrictBool
    character_coverage: Annotated[Number, Field(ge=0.98, le=1)] | Auto
    sample_size: Limit
    sample_seed: Count
    train_extremely_large_corpus: StrictBool
    max_sentencepiece_length: Limit
    bos: StrictBool
    eos: StrictBool
    pad: StrictBool
    user_defined_symbols: Symbols
    control_symbols: Symbols
    byte_fallback: StrictBool
    split_digits: StrictBool
    split_by_unicode_script: StrictBool
    remove_extra_whitespaces: StrictBool
    workers: Annotated[PositiveInt | Auto, Unkeyed()]

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.kind == "wpe":
            for name, neutral in SENTENCEPIECE_ONLY.items():
                if getattr(self, name) != neutral:
                    raise ValueError(
                        f"{name} is an option of SentencePiece, which WordPiece would ignore. "
                        "Leave it out, or use tokenizer=spe_bpe."
                    )
            if self.character_coverage not in ("auto", 1):
                raise ValueError(
                    "WordPiece keeps every letter and mark, so character_coverage should be 1.0."
                )
        if (self.max_sentencepiece_length or 0) > 512:
            raise ValueError("max_sentencepiece_length should be at most 512.")
        symbols = ["<unk>", *self.control_symbols, *self.user_defined_symbols]
        if twice := [symbol for symbol in symbols if symbols.count(symbol) > 1]:
            raise ValueError(f"the symbol {twice[0]} is defined twice; name it once.")
        return self
