"""Checkpoints that are whole or absent, and the weights of the best steps."""

import errno
import pickle
import tempfile
import zipfile
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from asrflow.acoustic.heads import has_new_head, head_of
from asrflow.acoustic.model.transfer import transfer_encoder
from asrflow.acoustic.training.frozen import ParentFile
from asrflow.acoustic.training.memory import is_out_of_memory
from asrflow.acoustic.training.optimiser import restore_optimiser
from asrflow.acoustic.training.run_folder import RunFolder
from asrflow.acoustic.training.start import unfilled_layers
from asrflow.acoustic.training.state import RunState
from asrflow.acoustic.training.step import Learner
from asrflow.acoustic.training.transforms import TransformSettings, transformed
from asrflow.base import migrate
from asrflow.base.console import warn
from asrflow.base.errors import AsrflowError, UserError, first_line
from asrflow.base.files import replacing
from asrflow.tokenizer.loading import TOKENIZER_FILES, write_tokenizer

_DAMAGE = (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, OSError)
_MOST_BYTES_COPIED = 100e6


def save(content: dict[str, Any], path: Path) -> None:
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:
        # torch meets a full disk with a second error, about zip positions.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise AsrflowError(
            f"cannot write {path} ({_bytes_in(content) / 1e6:,.0f} MB): {cause.strerror}. Earlier "
            "checkpoints are whole. Free some space, and the same command resumes from the last."
        ) from error


def load(path: Path, mmap: bool = False) -> dict[str, Any]:
    try:
        # torch reads past the checksums.
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"wrong checksum in {member}")
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except _DAMAGE as error:
        # A wrong offset in the archive shows as EINVAL; any other OSError is the machine's fault.
        if is_out_of_memory(error) or (isinstance(error, OSError) and error.errno != errno.EINVAL):
            raise
        raise UserError(f"{path} is damaged ({first_line(error)}).") from error


def load_newest(folder: RunFolder) -> dict[str, Any] | None:
    paths = folder.checkpoints()
    for path in reversed(paths):
        try:
            return migrate.checkpoint(load(path))
        except UserError as error:
            if path == paths[0]:
                raise UserError(
                    f"{error} No whole checkpoint is left. Put one back, or delete {folder.path} "
                    "to start again."
                ) from error
            warn(f"{error} Trying the checkpoint before it.")
    return None


def resume(saved: dict[str, Any], learner: Learner) -> RunState:
    """Put back what `Writer.checkpoint` took. `saved` is emptied, to free its memory."""
    learner.first_step = learner.steps_done = saved["global_step"]
    learner.model.nemo.load_state_dict(saved["state_dict"], strict=not saved["parent"])
    learner.objective.terms.load_state_dict(saved["terms"])
    restore_optimiser(learner.optimiser, saved["optimizer_states"][0])
    if saved["precision"]:
        learner.fabric.strategy.precision.load_state_dict(saved["precision"])
    state = TypeAdapter(RunState).validate_python(saved["tally"])
    saved.clear()
    return state


class Writer:
    """Writes a copy of the state while training goes on, unless the copy would double its memory.

    Files keep their order.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner, self._folder = learner, RunFolder(learner.job.run_folder)
        self._thread = ThreadPoolExecutor(1)
        self._writes: deque[Future[None]] = deque()

    def checkpoint(self, state: RunState) -> None:
        """Also removes the checkpoints and the best weights that are no longer wanted."""
        # So that slow storage cannot have copies pile up in memory.
        self.wait()
        content = self._model_content() | {
            "optimizer_states": [self._learner.optimiser.state_dict()],
            "terms": self._learner.objective.terms.state_dict(),
            "precision": self._learner.fabric.strategy.precision.state_dict(),
            "tally": asdict(state),
        }
        newest = self._folder.checkpoint(self._learner.steps_done)
        self._write(partial(self._save_and_prune, best=state.candidate_steps), content, newest)

    def best_weights(self) -> None:
        path = self._folder.best_weights(self._learner.steps_done)
        self._write(save, self._model_content(), path)

    def check(self) -> None:
        """Raise the error of a write that has failed."""
        while self._writes and self._writes[0].done():
            self._writes.popleft().result()

    def wait(self) -> None:
        while self._writes:
            self._writes.popleft().result()

    def close(self) -> None:
        self._thread.shutdown()

    def _write(self, write: Callable[..., None], content: dict[str, Any], path: Path) -> None:
        if self._learner.rank.device.type == "cpu" and _bytes_in(content) > _MOST_BYTES_COPIED:
            self.wait()
            write(content, path)
        else:
            self._writes.append(self._thread.submit(write, _copy(content), path))

    def _save_and_prune(self, content: dict[str, Any], newest: Path, best: Sequence[int]) -> None:
        folder, count = self._folder, self._learner.job.checkpoint.keep_last
        save(content, newest)
        # A later one is known to be damaged.
        whole = [path for path in folder.checkpoints() if path <= newest]
        kept = [*whole[-count:], *map(folder.best_weights, best)]
        for path in {*folder.checkpoints(), *folder.all_best_weights()}.difference(kept):
            path.unlink()

    def _model_content(self) -> dict[str, Any]:
        """With its network and tokenizer, so that a checkpoint can become a `.nemo` by itself."""
        learner = self._learner
        files = (learner.job.tokenizer_folder / name for name in TOKENIZER_FILES)
        return {
            "state_dict": learner.frozen.the_others(),
            "parent": learner.frozen.parent and list(learner.frozen.parent),
            "global_step": learner.steps_done,
            "network": learner.job.network,
            "transforms": asdict(TransformSettings.of(learner.job)),
            "tokenizer": {file.name: file.read_bytes() for file in files if file.exists()},
        }


def _copy(content: Any) -> Any:
    if isinstance(content, dict):
        return {name: _copy(value) for name, value in content.items()}
    if isinstance(content, list):
        return [*map(_copy, content)]
    return content.to("cpu", copy=True) if isinstance(content, torch.Tensor) else content


def _bytes_in(content: Any) -> int:
    if isinstance(content, dict | list):
        return sum(map(_bytes_in, content.values() if isinstance(content, dict) else content))
    return content.nbytes if isinstance(content, torch.Tensor) else 0


def write_snapshot(checkpoint: Path, output: Path) -> int:
    """Turn a checkpoint into a `.nemo` file. Returns the checkpoint's step."""
    content = load(checkpoint)
    if not isinstance(content, dict) or not {"network", "tokenizer"} <= content.keys():
        raise UserError(f"{checkpoint} is not a checkpoint that asrflow wrote.")
    content = migrate.checkpoint(content)
    files = content["tokenizer"]
    with tempfile.TemporaryDirectory() as scratch:
        names = files.keys() & TOKENIZER_FILES
        write_tokenizer({name: files[name] for name in names}, Path(scratch))
        with unfilled_layers():
            model = head_of(content["network"]).build(content["network"], Path(scratch))
        if parent := content["parent"]:
            weights = ParentFile(*parent).weights()
            transfer_encoder(weights, model, has_new_head(content["network"], weights.info))
        with transformed(model, TransformSettings(**content["transforms"])):
            model.nemo.load_state_dict(content["state_dict"], strict=not parent)
        model.save(output)
    return content["global_step"]
