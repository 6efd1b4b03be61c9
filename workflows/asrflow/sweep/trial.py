"""One trial of a sweep: a folder with its frozen config, and later its result."""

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


@dataclass(frozen=True)
class Trial:
    folder: Path
    raw_config: dict[str, Any]
    work: Work

    @classmethod
    def load(cls, folder: Path) -> "Trial":
        return cls(folder, read_json(folder / TRIAL_FILE)["config"], Work.load(folder))

    def save(self) -> None:
        write_json(
            self.folder / TRIAL_FILE, {"overrides": self.overrides, "config": self.raw_config}
        )
        self.work.save(self.folder)

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def config(self) -> Config:
        return typed_config(self.raw_config)

    @property
    def overrides(self) -> tuple[str, ...]:
        return self.work.overrides

    def execute(self) -> None:
        """Run the stages in this process. A failure is the trial's result; a signal is not."""
        try:
            self.succeed(self.work.new_run(self.config).complete(self.work.targets))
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
