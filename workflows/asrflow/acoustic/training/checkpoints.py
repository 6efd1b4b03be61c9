"""Checkpoints that are whole or absent, the weights of the best steps, and the final ones."""

import errno
import io
import pickle
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

from asrflow.acoustic.model.model import AcousticModel
from asrflow.acoustic.training.memory import is_out_of_memory
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.acoustic.training.step import CtcModule
from asrflow.acoustic.training.validation import Validation, Validator
from asrflow.base.console import warn
from asrflow.base.errors import AsrflowError, UserError, first_line
from asrflow.base.files import replacing
from asrflow.tokenizer.loading import TOKENIZER_FILES, write_tokenizer

_DAMAGE = (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, OSError)


@dataclass
class RunState:
    """What a run carries across a restart, besides its tensors."""

    best: list[tuple[list[int], int]] = field(default_factory=list)
    """The `Validation.sort_key` and the step of the best weights so far, best first."""
    validations_since_best: int = 0
    val_wer: float | None = None
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    audio_seconds: float = 0
    padded_seconds: float = 0
    step_seconds: float = 0
    wait_seconds: float = 0
    seconds: float = 0

    @property
    def best_steps(self) -> list[int]:
        return [step for _, step in self.best]


def save(content: dict[str, Any], path: Path) -> None:
    # Written by torch itself, a full disk would come back as an error about zip positions.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(buffer.getbuffer())
    except OSError as error:
        raise AsrflowError(
            f"cannot write {path} ({buffer.tell() / 1e6:,.0f} MB): {error.strerror}. Earlier "
            "checkpoints are whole. Free some space, and the same command resumes from the last."
        ) from error


def load(path: Path) -> dict[str, Any]:
    try:
        # torch reads past the checksums.
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"wrong checksum in {member}")
        return torch.load(path, map_location="cpu", weights_only=True)
    except _DAMAGE as error:
        # A wrong offset in the archive shows as EINVAL; any other OSError is the machine's fault.
        if is_out_of_memory(error) or (isinstance(error, OSError) and error.errno != errno.EINVAL):
            raise
        raise UserError(f"{path} is damaged ({first_line(error)}).") from error


def load_newest(folder: RunFolder) -> dict[str, Any] | None:
    paths = folder.checkpoints()
    for path in reversed(paths):
        try:
            return load(path)
        except UserError as error:
            if path == paths[0]:
                raise UserError(
                    f"{error} No whole checkpoint is left. Put one back, or delete {folder.path} "
                    "to start again."
                ) from error
            warn(f"{error} Trying the checkpoint before it.")
    return None


def resume(saved: dict[str, Any], module: CtcModule, trainer: Trainer) -> RunState:
    """Put back what `save_checkpoint` took. `saved` is emptied, to free its memory."""
    module.steps_done = saved["global_step"]
    module.nemo.load_state_dict(saved["state_dict"])
    module.optimiser.load_state_dict(saved["optimizer_states"][0])
    if saved["precision"]:
        trainer.precision_plugin.load_state_dict(saved["precision"])
    state = RunState(**saved["tally"])
    saved.clear()
    return state


def save_checkpoint(module: CtcModule, trainer: Trainer, state: RunState) -> None:
    """Also removes the checkpoints and the best weights that are no longer wanted."""
    folder = RunFolder(module.job.run_folder)
    content = _model_content(module) | {
        "optimizer_states": [module.optimiser.state_dict()],
        "precision": trainer.precision_plugin.state_dict(),
        "tally": asdict(state),
    }
    save(content, newest := folder.checkpoint(module.steps_done))
    # A later one is known to be damaged.
    whole = [path for path in folder.checkpoints() if path <= newest]
    kept = [*whole[-module.job.checkpoint.keep_last :], *map(folder.best_weights, state.best_steps)]
    for path in {*folder.checkpoints(), *folder.all_best_weights()}.difference(kept):
        path.unlink()


def save_best_weights(module: CtcModule) -> None:
    save(_model_content(module), RunFolder(module.job.run_folder).best_weights(module.steps_done))


def _model_content(module: CtcModule) -> dict[str, Any]:
    """With its network and tokenizer, so that a checkpoint can become a `.nemo` anywhere."""
    files = (module.job.tokenizer_folder / name for name in TOKENIZER_FILES)
    return {
        "state_dict": module.nemo.state_dict(),
        "global_step": module.steps_done,
        "network": module.job.network,
        "tokenizer": {file.name: file.read_bytes() for file in files if file.exists()},
    }


def choose_final_weights(
    module: CtcModule, state: RunState, validator: Validator
) -> tuple[Validation, str]:
    """Leave the model with the mean of the best weights if that wins on dev, else the best."""
    folder, by_cer = RunFolder(module.job.run_folder), module.job.select_by_cer
    # Falling back on an older checkpoint can name weights that have been pruned since.
    steps = [step for step in state.best_steps if folder.best_weights(step).exists()]
    candidates = {f"the best checkpoint, of step {steps[0]:,}": steps[:1]}
    if len(steps) > 1:
        listed = ", ".join(map(str, sorted(steps)))
        candidates[f"the average of the {len(steps)} best checkpoints (steps {listed})"] = steps
    # Lightning moves the model to the CPU when it ends.
    nemo, scored = module.nemo.to(module.rank.device), []
    for description, members in candidates.items():
        weights = _average([folder.best_weights(step) for step in members])
        nemo.load_state_dict(weights)
        scored.append((validator.validate(module.model), description, weights))
    result, description, weights = min(scored, key=lambda entry: entry[0].sort_key(by_cer))
    nemo.load_state_dict(weights)
    return result, description


def _average(paths: Sequence[Path]) -> dict[str, torch.Tensor]:
    """The mean of the weights in these files. Counters keep the first file's value."""
    first = load(paths[0])["state_dict"]
    sums = {name: value.double() for name, value in first.items() if value.is_floating_point()}
    for path in paths[1:]:
        weights = load(path)["state_dict"]
        for name in sums:
            sums[name] += weights[name]
    means = {name: (total / len(paths)).to(first[name].dtype) for name, total in sums.items()}
    return first | means


def write_snapshot(checkpoint: Path, output: Path) -> int:
    """Turn a checkpoint into a `.nemo` file. Returns the checkpoint's step."""
    content = load(checkpoint)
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
