"""The files of a run in progress, in `runs/<key>/`."""

import json
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from asrflow.acoustic.training.job import TrainJob
from asrflow.base.files import read_json, replacing, write_json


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
        self.model = path / "model.nemo"
        self.result_file = path / "result.json"

    def log(self, rank: int = 0) -> Path:
        return self.path / (f"train.rank{rank}.log" if rank else "train.log")

    def checkpoint(self, step: int) -> Path:
        return self.path / f"step-{step:08}.ckpt"

    def checkpoints(self) -> list[Path]:
        """Whole checkpoints, oldest first."""
        return sorted(self.path.glob("step-*.ckpt"))

    def best_weights(self, step: int) -> Path:
        return self.path / "best" / f"step-{step:08}.pt"

    def all_best_weights(self) -> list[Path]:
        return sorted(self.path.glob("best/step-*.pt"))

    def write_job(self, job: TrainJob) -> None:
        write_json(self.job_file, job.model_dump(mode="json"))

    def read_job(self) -> TrainJob:
        return TrainJob.model_validate(read_json(self.job_file))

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

    def rewind_to(self, step: int) -> None:
        """Drop what a killed run left after the checkpoint that it resumes from."""
        for partial in self.path.rglob(".*.partial"):
            partial.unlink(missing_ok=True)
        kept = []
        for line in self.history.read_text().splitlines() if self.history.exists() else ():
            with suppress(ValueError):
                if json.loads(line)["step"] <= step:
                    kept.append(f"{line}\n")
        with replacing(self.history) as scratch:
            scratch.write_text("".join(kept))


def runs_folder(root: Path) -> Path:
    return root / "runs"


def unfinished_runs(root: Path) -> Iterator[RunFolder]:
    """A run's folder is removed once its model is in the store."""
    return (RunFolder(job.parent) for job in sorted(runs_folder(root).glob("*/job.json")))
