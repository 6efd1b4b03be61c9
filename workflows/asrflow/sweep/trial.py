"""One trial of a sweep: a folder with its frozen config, and later its result."""

import pickle
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrflow.base.console import note
from asrflow.base.errors import AsrflowError
from asrflow.base.files import read_json, write_json
from asrflow.base.signals import Interrupted
from asrflow.config.schema import Config, typed_config
from asrflow.pipeline.run import Run
from asrflow.pipeline.work import Work
from asrflow.store.artifact import Artifact
from asrflow.store.store import Store

TRIAL_FILE = "trial.json"
RESULT_FILE = "result.json"
_WORK_FILE = "work.pickle"


@dataclass(frozen=True)
class Trial:
    folder: Path
    overrides: list[str]
    raw_config: dict[str, Any]
    work: Work

    @classmethod
    def load(cls, folder: Path) -> "Trial":
        frozen = read_json(folder / TRIAL_FILE)
        work = pickle.loads((folder / _WORK_FILE).read_bytes())
        return cls(folder, frozen["overrides"], frozen["config"], work)

    def save(self) -> None:
        write_json(
            self.folder / TRIAL_FILE, {"overrides": self.overrides, "config": self.raw_config}
        )
        (self.folder / _WORK_FILE).write_bytes(pickle.dumps(self.work))

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def config(self) -> Config:
        return typed_config(self.raw_config)

    @property
    def targets(self) -> tuple[str, ...]:
        return self.work.targets

    def new_run(self) -> Run:
        return self.work.make_run(self.config, self.overrides)

    def execute(self) -> None:
        """Run the stages in this process. A failure is the trial's result; a signal is not."""
        try:
            self.succeed(self.work.complete(self.new_run()))
        except Interrupted:
            raise
        except AsrflowError as error:
            self.fail(str(error))
        except Exception as error:
            note(traceback.format_exc())
            self.fail(f"{type(error).__name__}: {error}")

    def succeed(self, run: Run) -> None:
        stages = run.as_json()
        for facts in stages.values():
            del facts["path"]  # the workspace may move
        write_json(self.folder / RESULT_FILE, {"error": None, "stages": stages})

    def fail(self, message: str) -> None:
        note(f"Trial {self.number} failed: {message}")
        write_json(self.folder / RESULT_FILE, {"error": message, "stages": {}})

    def result(self) -> dict[str, Any] | None:
        return read_result(self.folder)

    def artifacts(self) -> dict[str, Artifact | None]:
        """What it gave, by stage. From now on `gc` leaves these alone while we run."""
        stages = (self.result() or {}).get("stages", {})
        return {
            stage: Store(self.config.root).find(stage, facts["key"])
            for stage, facts in stages.items()
        }


def read_result(folder: Path) -> dict[str, Any] | None:
    """A trial's `error` and the keys of its `stages`; None until it has ended."""
    path = folder / RESULT_FILE
    return read_json(path) if path.is_file() else None
