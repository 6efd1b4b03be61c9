"""`asrflow snapshot`."""

import argparse
from pathlib import Path

from asrflow.acoustic.chatter import chatter_to
from asrflow.acoustic.training.run_folder import runs_folder, unfinished_runs
from asrflow.base.console import say
from asrflow.base.errors import UserError
from asrflow.cli.file_arguments import files_and_overrides
from asrflow.cli.outcome import Outcome
from asrflow.config.compose import compose_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="[CHECKPOINT | RUN] [root=DIR]",
        help="a checkpoint file, or an unfinished run's key or name (default: the newest)",
    )
    parser.add_argument("--output", "-o", type=Path, help="default: <run>-<step>.nemo")


def execute(arguments: argparse.Namespace) -> Outcome:
    named, overrides = files_and_overrides(arguments.words)
    if len(named) > 1:
        raise UserError(f"name one checkpoint or run, not {len(named)}.")
    root = compose_config(overrides).root
    is_file = bool(named) and named[0].is_file()
    checkpoint = named[0] if is_file else _newest_checkpoint(root, str(named[0]) if named else "")
    checkpoint = checkpoint.absolute()
    output = (
        arguments.output or Path(f"{checkpoint.parent.name}-{checkpoint.stem}.nemo")
    ).absolute()
    if output.exists():
        raise UserError(f"{output} exists. Name another file with --output.")
    with chatter_to(root / "cache" / "snapshot.log"):
        from asrflow.acoustic.training.checkpoints import write_snapshot

        step = write_snapshot(checkpoint, output)
    say(f"{output} holds the weights of step {step:,}, from {checkpoint}.")
    return Outcome({"path": str(output), "checkpoint": str(checkpoint), "step": step})


def _newest_checkpoint(root: Path, word: str) -> Path:
    newest = [
        checkpoint
        for run in unfinished_runs(root)
        if run.key.startswith(Path(word).name) or run.read_job().name == word
        for checkpoint in run.checkpoints()[-1:]
    ]
    if not newest:
        wanted = f"{word} is no file, and no run of that key or name" if word else "no run"
        raise UserError(
            f"{wanted} in {runs_folder(root)} has a checkpoint. `asrflow status` lists unfinished "
            "runs; a finished one has its model.nemo in the store."
        )
    return max(newest, key=lambda path: path.stat().st_mtime)
