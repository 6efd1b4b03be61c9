"""`asrflow snapshot`."""

import argparse
from pathlib import Path

from asrflow.base.console import say
from asrflow.base.errors import UserError
from asrflow.cli.commands import Outcome
from asrflow.config.compose import compose_config
from asrflow.config.overrides import files_and_overrides
from asrflow.pipeline.unfinished import snapshot
from asrflow.store.refs import LATEST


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
    ref = str(named[0]) if named else LATEST
    made = snapshot(compose_config(overrides).root, ref, arguments.output)
    say(f"{made['path']} holds the weights of step {made['step']:,}, from {made['checkpoint']}.")
    return Outcome(made)
