"""Taking a ready-made tokenizer from a folder or out of a `.nemo` file."""

from pathlib import Path

from asrflow.base.errors import UserError
from asrflow.tokenizer.loading import (
    MODEL_FILE,
    TOKENIZER_FILES,
    VOCAB_FILE,
    load_tokenizer,
    tokenizer_files_in_nemo,
)


def tokenizer_files(source: Path) -> dict[str, bytes]:
    if source.is_file() and source.name not in (MODEL_FILE, VOCAB_FILE):
        return tokenizer_files_in_nemo(source)
    folder = source.parent if source.is_file() else source
    if not folder.is_dir():
        raise UserError(f"tokenizer.dir={source} does not exist. Name a folder or a .nemo file.")
    if not any((folder / name).is_file() for name in (MODEL_FILE, VOCAB_FILE)):
        below = sorted(path.parent for path in folder.glob(f"*/{VOCAB_FILE}"))
        raise UserError(
            f"tokenizer.dir={source} holds neither {MODEL_FILE} nor {VOCAB_FILE}. "
            + (f"Did you mean {below[0]}?" if below else "Name the folder that does.")
        )
    load_tokenizer(folder)  # a damaged one is reported under the user's own path
    paths = (folder / name for name in TOKENIZER_FILES)
    return {path.name: path.read_bytes() for path in paths if path.is_file()}
