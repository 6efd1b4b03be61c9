"""The files of a run in progress, in `runs/<key>/`."""

import json
import re
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from asrflow.acoustic.training.job import TrainJob
from asrflow.base import migrate
from asrflow.base.console import warn
from asrflow.base.files import read_json, replacing, write_json

OPTIMISER_FILE = "optimiser.pt"
# All that a run writes. A user may have saved other files among them.
_OWN_FILE = re.compile(
    r"(job|run|progress|result|wandb|mlflow)\.json|rows\.npy|history\.jsonl|model\.nemo|optimiser\.pt"
    r"|train(\.rank\d+)?\.log|step-\d{8,}\.ckpt|best/step-\d{8,}\.pt"
    r"|(best/)?\.[^/]+\.[0-9a-f]{8}\.partial"
    r"|tensorboard/(events\.out\.tfevents\.[^/]+|hparams\.yaml)"
)


@dataclass(frozen=True)
class RunProgress:
    """What `asrflow status` shows."""

    step: int
    max_steps: int
    loss: float | None
    val_wer: float | None
    seconds_left: float | None
    host: str = field(default_factory=socket.gethostname)
    updated: float = field(default_factory=time.time)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.key = path.name
        self.job_file = path / "job.json"
        self.row_index = path / "rows.npy"
        self.progress_file = path / "progress.json"
        self.history = path / "history.jsonl"
        self.tensorboard = path / "tensorboard"
        self.wandb_id = path / "wandb.json"
        self.mlflow_id = path / "mlflow.json"
        self.model = path / "model.nemo"
        self.optimiser = path / OPTIMISER_FILE
        self.result_file = path / "result.json"

    def log(self, rank: int = 0) -> Path:
        return self.path / (f"train.rank{rank}.log" if rank else "train.log")

    def checkpoint(self, step: int) -> Path:
        return self.path / f"step-{step:08}.ckpt"

    def checkpoints(self) -> list[Path]:
        """Whole checkpoints, oldest first."""
        return self._own_files("step-*.ckpt")

    def best_weights(self, step: int) -> Path:
        return self.path / "best" / f"step-{step:08}.pt"

    def all_best_weights(self) -> list[Path]:
        return self._own_files("best/*.pt")

    def write_job(self, job: TrainJob) -> None:
        write_json(self.job_file, job.model_dump(mode="json"))

    def read_job(self) -> TrainJob:
        return TrainJob.model_validate(migrate.job(read_json(self.job_file)))

    def write_progress(self, progress: RunProgress) -> None:
        write_json(self.progress_file, asdict(progress))

    def read_progress(self) -> RunProgress | None:
        try:
            return RunProgress(**read_json(self.progress_file))
        except FileNotFoundError:
            return None

    def append_history(self, record: dict[str, Any]) -> None:
        with self.history.open("a") as file:
            print(json.dumps(record), file=file)

    def rewind_to(self, step: int, with_validation: bool) -> None:
        """Drop what a killed run left after the checkpoint that it resumes from."""
        for partial in self._own_files("**/.*.partial"):
            partial.unlink(missing_ok=True)
        kept = []
        for line in self.history.read_text().splitlines() if self.history.exists() else ():
            with suppress(ValueError):
                record = json.loads(line)
                comes_again = "val_wer" in record and not with_validation
                if record["step"] + comes_again <= step:
                    kept.append(f"{line}\n")
        with replacing(self.history) as scratch:
            scratch.write_text("".join(kept))

    def remove(self) -> None:
        """Delete what the run wrote, and name whatever else keeps the folder in place."""
        own = self._own_files("**/*")
        for file in own:
            file.unlink(missing_ok=True)
        for folder in (self.path / "best", self.tensorboard, self.path):
            with suppress(OSError):
                folder.rmdir()
        if own and (left := sorted(path.name for path in self.path.glob("*"))):
            warn(f"{self.path} is kept for what training did not write there: {', '.join(left)}")

    def _own_files(self, pattern: str) -> list[Path]:
        found = sorted(self.path.glob(pattern))
        return [path for path in found if _OWN_FILE.fullmatch(str(path.relative_to(self.path)))]


def runs_folder(root: Path) -> Path:
    return root / "runs"


def unfinished_runs(root: Path) -> Iterator[RunFolder]:
    """A run's folder is removed once its model is in the store."""
    return (RunFolder(job.parent) for job in sorted(runs_folder(root).glob("*/job.json")))
