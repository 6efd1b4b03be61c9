"""What a stage command prints at its end."""

from dataclasses import asdict
from typing import Any

from asrflow.base.console import format_seconds, note, say, say_table, short_path
from asrflow.base.errors import RequirementError
from asrflow.cli.commands import Outcome
from asrflow.pipeline.graph import stage_named
from asrflow.pipeline.requirements import unmet_requirements
from asrflow.pipeline.run import Run, StageResult
from asrflow.report.diagnosis import say_limits
from asrflow.sweep.leaderboard import CSV_FILE, Entry, Leaderboard, leaderboard_table


def conclude(run: Run) -> Outcome:
    """The table of stages, any scores, the last stage's summary, and what limits the model."""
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
    last = list(run.results)[-1]
    for stage in dict.fromkeys(("evaluate", last)):
        if stage in run.results:
            stage_named(stage).summarise(run.results[stage].artifact)
    result = run.as_json()
    if "train" in run.targets:
        limits = say_limits(run.store, run.need("train"))
        result["train"]["limits"] = [asdict(limit) for limit in limits]
    if not (unmet := unmet_requirements(run)):
        return Outcome(result)
    note(f"error: {RequirementError(unmet)}")
    result["evaluate"]["unmet"] = unmet
    return Outcome(result, RequirementError.exit_status)


def conclude_sweep(board: Leaderboard) -> Outcome:
    """The leaderboard, or the last stage's own comparison; then each failure. Status 1 if any."""
    say()
    failed = [entry for entry in board.entries if entry.error is not None]
    last = board.targets[-1]
    finished = [entry.artifacts[last] for entry in board.entries if entry.error is None]
    if finished and (compare := stage_named(last).compare):
        compare(finished)
    else:
        say_table(*leaderboard_table(board))
    for entry in failed:
        say(f"Trial {entry.number} failed: {entry.error}")
    say(f"Saved as {short_path(board.folder / CSV_FILE)}")
    trials = [
        _trial_json(entry, row) for entry, row in zip(board.entries, board.rows(), strict=True)
    ]
    result = {"path": str(board.folder), "csv": str(board.folder / CSV_FILE), "trials": trials}
    return Outcome(result, exit_status=1 if failed else 0)


def _trial_json(entry: Entry, row: dict[str, Any]) -> dict[str, Any]:
    stages = {
        stage: StageResult(artifact, entry.reused[stage], artifact.seconds).as_json()
        for stage, artifact in entry.artifacts.items()
    }
    return {**row, "stages": stages}
