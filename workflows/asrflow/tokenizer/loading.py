"""Loading a tokenizer from a folder or a `.nemo` file, with NeMo's ids but without NeMo."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from asrflow.base.errors import UserError
from asrflow.io.nemo_file import CONFIG_FILE, open_nemo, unreadable

SPE_MODEL_FILE, SCORES_FILE, VOCAB_FILE = "tokenizer.model", "tokenizer.vocab", "vocab.txt"
TOKENIZER_FILES = (SPE_MODEL_FILE, SCORES_FILE, VOCAB_FILE)
WORD_START = "▁"
CONTINUATION = "##"
BERT_SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_NEMO_CONFIG_KEYS = {
    "model_path": SPE_MODEL_FILE,
    "spe_tokenizer_vocab": SCORES_FILE,
    "vocab_path": VOCAB_FILE,
}


def parse_model(serialised: bytes) -> Any:
    """SentencePiece's `ModelProto`, a class that protobuf makes at import."""
    return import_module("sentencepiece.sentencepiece_model_pb2").ModelProto.FromString(serialised)


class SentencePieceTokenizer:
    nemo_type = "bpe"

    def __init__(self, model: Path) -> None:
        from sentencepiece import SentencePieceProcessor

        self._path, serialised = model, model.read_bytes()
        self.processor = SentencePieceProcessor()
        try:
            self.processor.LoadFromSerializedProto(serialised)
        except (RuntimeError, OSError, ValueError) as error:
            raise UserError(
                f"{model} is not a SentencePiece model ({error}). Build or copy it again."
            ) from error
        self.proto = proto = parse_model(serialised)
        self.kind = proto.trainer_spec.ModelType.Name(proto.trainer_spec.model_type).lower()
        self.pieces = [entry.piece for entry in proto.pieces]
        self.unknown_id = self.processor.unk_id()
        self.special_ids = frozenset(
            index
            for index, entry in enumerate(proto.pieces)
            if entry.type in (entry.UNKNOWN, entry.CONTROL, entry.UNUSED, entry.BYTE)
        )
        """Ids that are no piece of text."""

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """A loader's workers on several GPUs get it pickled, and `proto` cannot be."""
        return type(self), (self._path,)

    def encode(self, text: str) -> list[int]:
        return self.processor.EncodeAsIds(text)

    def decode(self, ids: Sequence[int]) -> str:
        return self.processor.DecodeIds(list(map(int, ids)))

    def unknown_characters(self, word: str) -> list[str]:
        """The characters of `word` that no piece can spell."""
        spelt = zip(self.processor.EncodeAsPieces(word), self.encode(word), strict=True)
        unknown = "".join(piece for piece, index in spelt if index == self.unknown_id)
        known = self._characters if self.kind == "word" else ()
        return [letter for letter in unknown.replace(WORD_START, "") if letter not in known]

    @cached_property
    def _characters(self) -> set[str]:
        ordinary = (p for index, p in enumerate(self.pieces) if index not in self.special_ids)
        return set("".join(ordinary))


class WordPieceTokenizer:
    """The cased BERT tokenizer that NeMo wraps around a vocabulary."""

    nemo_type = kind = "wpe"

    def __init__(self, vocab: Path) -> None:
        from tokenizers import BertWordPieceTokenizer

        try:
            self.pieces = vocab.read_text(encoding="utf-8").removesuffix("\n").split("\n")
        except UnicodeDecodeError as error:
            raise UserError(f"{vocab} is not UTF-8 ({error}). Save it as UTF-8.") from error
        ids = {piece: index for index, piece in enumerate(self.pieces)}
        if missing := [token for token in BERT_SPECIALS if token not in ids]:
            raise UserError(
                f"{vocab} is no WordPiece vocabulary: it lacks a line {missing[0]}. If it belongs "
                f"to a SentencePiece tokenizer, put that {SPE_MODEL_FILE} beside it."
            )
        if len(ids) < len(self.pieces):
            line = next(n for n, piece in enumerate(self.pieces) if ids[piece] != n)
            raise UserError(
                f"{vocab}, line {line + 1}: {self.pieces[line]!r} comes again on line "
                f"{ids[self.pieces[line]] + 1}. List each piece once."
            )
        self._bert = BertWordPieceTokenizer(ids, lowercase=False, strip_accents=False)
        self.unknown_id = ids["[UNK]"]
        self.special_ids = frozenset(ids[token] for token in BERT_SPECIALS)

    def encode(self, text: str) -> list[int]:
        return self._bert.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._bert.decode(list(map(int, ids)), skip_special_tokens=True)

    def unknown_characters(self, word: str) -> list[str]:
        encoding = self._bert.encode(word, add_special_tokens=False)
        return [
            word[at]
            for index, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
            if index == self.unknown_id
            for at in range(start, end)
            if self._bert.token_to_id((CONTINUATION if at > start else "") + word[at]) is None
        ]


Tokenizer = SentencePieceTokenizer | WordPieceTokenizer


def load_tokenizer(folder: Path) -> Tokenizer:
    if (folder / SPE_MODEL_FILE).is_file():
        return SentencePieceTokenizer(folder / SPE_MODEL_FILE)
    if (folder / VOCAB_FILE).is_file():
        return WordPieceTokenizer(folder / VOCAB_FILE)
    raise UserError(
        f"{folder} is no tokenizer: it holds neither {SPE_MODEL_FILE} nor {VOCAB_FILE}."
    )


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def in_bert_spelling(piece: str) -> str:
    if piece.startswith(WORD_START):
        return piece[1:] or WORD_START
    return CONTINUATION + piece


def tokenizer_files(source: Path) -> dict[str, bytes]:
    if source.is_file() and source.name not in (SPE_MODEL_FILE, VOCAB_FILE):
        return tokenizer_files_in_nemo(source)
    folder = source.parent if source.is_file() else source
    if not folder.is_dir():
        raise UserError(f"tokenizer.dir={source} does not exist. Name a folder or a .nemo file.")
    if not any((folder / name).is_file() for name in (SPE_MODEL_FILE, VOCAB_FILE)):
        below = sorted(path.parent for path in folder.glob(f"*/{VOCAB_FILE}"))
        raise UserError(
            f"tokenizer.dir={source} holds neither {SPE_MODEL_FILE} nor {VOCAB_FILE}. "
            + (f"Did you mean {below[0]}?" if below else "Name the folder that does.")
        )
    load_tokenizer(folder)  # a damaged one is reported under the user's own path
    paths = (folder / name for name in TOKENIZER_FILES)
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def tokenizer_files_in_nemo(nemo_path: Path) -> dict[str, bytes]:
    """The tokenizer's files, under the names that they have in a tokenizer folder."""
    with open_nemo(nemo_path) as archive:
        config = yaml.load(archive.read(CONFIG_FILE), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        if not isinstance(config, dict):
            raise unreadable(nemo_path, f"its {CONFIG_FILE} is no config")
        section = config.get("tokenizer")
        if not isinstance(section, dict) or section.get("type", "").lower() == "agg":
            raise UserError(
                f"{nemo_path} has no single SentencePiece or WordPiece tokenizer: it is a "
                "character model, or has one tokenizer a language. Use another model."
            )
        files = {}
        for key, name in _NEMO_CONFIG_KEYS.items():
            stored = PurePosixPath(section.get(key, name).removeprefix("nemo:")).name
            if stored in archive:
                files[name] = archive.read(stored)
    needed = VOCAB_FILE if section.get("type", "").lower() == "wpe" else SPE_MODEL_FILE
    if needed not in files:
        raise UserError(f"{nemo_path} lacks its tokenizer's {needed}. Save the model again.")
    return files if needed == SPE_MODEL_FILE else {needed: files[needed]}


def write_tokenizer(files: dict[str, bytes], folder: Path) -> Tokenizer:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return add_missing_vocabularies(folder)


def add_missing_vocabularies(folder: Path) -> Tokenizer:
    """NeMo wants two listings beside a SentencePiece model, and both follow from the model."""
    if not isinstance(tokenizer := load_tokenizer(folder), SentencePieceTokenizer):
        return tokenizer
    entries, spec = tokenizer.proto.pieces, tokenizer.proto.trainer_spec
    if not (folder / SCORES_FILE).exists():
        write_lines(folder / SCORES_FILE, (f"{e.piece}\t{e.score:g}" for e in entries))
    if not (folder / VOCAB_FILE).exists():
        symbols = {*spec.control_symbols, *spec.user_defined_symbols}
        unlisted = {"<s>", "</s>", "<pad>", "<unk>", *symbols}
        listed = (piece for piece in tokenizer.pieces if piece not in unlisted)
        write_lines(folder / VOCAB_FILE, map(in_bert_spelling, listed))
    return tokenizer
