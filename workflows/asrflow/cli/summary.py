"""What a stage command prints at its end."""

import os

from asrflow.base.console import format_seconds, say_table
from asrflow.cli.outcome import Outcome
from asrflow.pipeline.run import Run
from asrflow.pipeline.stages import stage_module


def short_path(path: os.PathLike[str]) -> str:
    relative = os.path.relpath(path)
    return os.fspath(path) if relative.startswith("..") else relative


def conclude(run: Run) -> Outcome:
    """The table of stages, then the last stage's own summary."""
    say_table(
        ("stage", "status", "time", "path"),
        [
            (
                stage,
                "reused" if result.reused else "built",
                format_seconds(result.seconds),
                short_path(result.artifact.path),
            )
            for stage, result in run.results.items()
        ],
    )
    stage, last = list(run.results.items())[-1]
    stage_module(stage).summarise(last.artifact)
    return Outcome({stage: result.as_json() for stage, result in run.results.items()})
