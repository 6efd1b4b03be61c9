"""Turning a checkpoint into a `.nemo` file."""

import tempfile
from pathlib import Path

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training import checkpoints
from asrflow.base.errors import UserError
from asrflow.tokenizer.loading import TOKENIZER_FILES, write_tokenizer


def write_snapshot(checkpoint: Path, output: Path) -> int:
    """Returns the checkpoint's step."""
    content = checkpoints.load(checkpoint)
    if not isinstance(content, dict) or not {"network", "tokenizer"} <= content.keys():
        raise UserError(f"{checkpoint} is not a checkpoint that asrflow wrote.")
    files = content["tokenizer"]
    with tempfile.TemporaryDirectory() as scratch:
        names = files.keys() & TOKENIZER_FILES
        write_tokenizer({name: files[name] for name in names}, Path(scratch))
        model = AcousticModel.build(content["network"], Path(scratch))
        model.nemo.load_state_dict(content["state_dict"])
        model.save(output)
    return content["global_step"]
